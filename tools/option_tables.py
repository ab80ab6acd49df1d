"""A MkDocs hook that writes the tables of options into the reference."""

from dataclasses import fields

from napari_shape_prior.compute.methods.registry import METHODS


def table(title, kind):
    rows = [f"### {title}", "", "| Option | Default | Values | Meaning |", "|---|---|---|---|"]
    for option in fields(kind):
        choices, within = option.metadata["choices"], option.metadata["within"]
        values = ", ".join(choices) if choices else "{} to {}".format(*within) if within else ""
        rows.append(
            f"| `{option.name}` | {option.default} | {values} | {option.metadata['help']} |"
        )
    return "\n".join(rows)


def on_page_markdown(markdown, **_):
    tables = []
    for method in METHODS.values():
        tables.append(table(f"Training: {method.name}", method.training))
        tables += [table(f"Segmenting: {way}", kind) for way, kind in method.ways.items()]
    return markdown.replace("<!-- options -->", "\n\n".join(tables))
