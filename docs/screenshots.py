"""Draw the manual's pictures from the tutorial's report: screenshots.py results/report.html"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

# Each picture's name, and the part of the report that it shows.
PICTURES = {
    "verdict": "#verdict",
    "compute": "#choice figure",
    "contrast": "#contrasts .cards > div:nth-child(2)",
    "fairness": "#tokenizers figure",
    "parity": "#parity > .scroll",
    "scripts": "#vocabulary .scroll",
    "convergence": "#convergence figure:nth-of-type(3)",
}

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 860, "height": 900})
    page.goto(Path(sys.argv[1]).resolve().as_uri())
    for name, selector in PICTURES.items():
        page.locator(selector).first.screenshot(path=Path(__file__).parent / f"pictures/{name}.png")
