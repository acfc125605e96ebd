// The report's one button. It stays hidden in a saved copy, where this script is not to be had.
const button = document.getElementById("print");
button.hidden = false;
button.addEventListener("click", () => window.print());
