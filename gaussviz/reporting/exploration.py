"""What was found among new images, as one HTML file that needs nothing from outside."""

import base64
import io

from jinja2 import Environment, PackageLoader, StrictUndefined

from gaussviz.data.prepare import to_picture
from gaussviz.exploration.findings import Exploration

_PICTURES, _SIDE = 24, 112


def exploration_report(name: str, found: Exploration) -> str:
    def picture(row: int) -> str:
        small = to_picture(found.images.images.take(slice(row, row + 1)).images[0])
        small.thumbnail((_SIDE, _SIDE))
        small.save(file := io.BytesIO(), "JPEG", quality=85)
        return base64.b64encode(file.getvalue()).decode()

    loader = PackageLoader("gaussviz.reporting", ".")
    template = Environment(loader=loader, autoescape=True, undefined=StrictUndefined).get_template(
        "exploration.html.jinja"
    )
    return template.render(name=name, found=found, picture=picture, shown=_PICTURES)
