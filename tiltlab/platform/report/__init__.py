"""One HTML file that shows a store. Each study brings its own sections."""
