from reference.pages import GENERATED, renewed

for page in GENERATED:
    page.write_text(renewed(page), "utf-8")
