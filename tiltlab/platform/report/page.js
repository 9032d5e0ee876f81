for (const chart of document.querySelectorAll(".chart")) {
  const spec = JSON.parse(chart.querySelector("script").textContent);
  vegaEmbed(chart.querySelector(".canvas"), spec, {renderer: "svg", actions: false}).then(({view}) => {
    for (const button of chart.querySelectorAll("button")) {
      button.addEventListener("click", async () => {
        const href = await view.toImageURL(button.value, button.value === "png" ? 4 : 1);
        Object.assign(document.createElement("a"), {href, download: `${chart.dataset.name}.${button.value}`}).click();
      });
    }
    chart.classList.add("drawn");
  }, console.error);
}

for (const filter of document.querySelectorAll(".filter")) {
  const [search, onlyChanged, count] = filter.elements;
  const items = [...filter.nextElementSibling.children];
  const texts = items.map(item => item.textContent.toLowerCase());
  const apply = () => {
    const words = search.value.toLowerCase().split(/\s+/);
    items.forEach((item, i) => {
      item.hidden = !words.every(word => texts[i].includes(word)) || (onlyChanged.checked && !("changed" in item.dataset));
    });
    count.value = `${items.filter(item => !item.hidden).length} of ${items.length} items`;
  };
  filter.addEventListener("input", apply);
  filter.addEventListener("submit", event => event.preventDefault());
  apply();
}
