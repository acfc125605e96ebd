// The report's one button. It stays hidden in a saved copy, which cannot load this script.
const button = document.getElementById("print");
button.hidden = false;
button.addEventListener("click", () => window.print());
