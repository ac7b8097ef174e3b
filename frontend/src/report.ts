import { mount } from "./mount";
import { pageSource } from "./sources/page";

const element = document.getElementById("observatory");
const data = document.getElementById("observatory-data")?.textContent;
if (!element || !data) throw new Error("This page is not an observatory report.");

element.classList.add("obs-report");
element.replaceChildren();
mount(element, pageSource(JSON.parse(data)));
