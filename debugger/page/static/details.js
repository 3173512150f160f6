// The details of the selected node.

async function showDetails(node, isNew) {
  if (isNew) document.querySelector("aside").scrollTop = 0;
  if (!data.live || !node) {
    const lack = data.nodes ? "This report has no room for its values." : "report() adds the values.";
    return drawDetails(node, data.nodes?.[node?.id] ?? { note: lack });
  }
  if (isNew) drawDetails(node);
  const details = await ask(`node/${node.id}`);
  if (node === state.selected) drawDetails(node, details);
}
