from tiltlab.cli import main

main()
