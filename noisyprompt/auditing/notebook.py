"""The HTML that a notebook shows for an audit."""

import base64
import io
from typing import Any

from noisyprompt.data.dataset import Dataset
from noisyprompt.data.images import ImageDecodeError

MAX_SHOWN_ISSUES = 12
THUMBNAIL_SIZE = 112
# A notebook has one style sheet for all its cells, so styles are inline. Colors are inherited from its theme.
TEMPLATE = """\
<div>
<p><b>Audit of {{ audit.dataset }}</b><br>
Estimated error rate: <b>{{ audit.estimated_error_rate | percent }}</b>
({{ audit.error_rate_range | map("percent") | join(" to ") }})<br>
{% for name, count in audit.counts.items() if count or name == "label_issues" -%}
{{ name | replace("_", " ") }}: {{ "{:,}".format(count) }}{{ "" if loop.last else ", " }}
{%- endfor %}</p>
<ul>
{% for issue in audit.class_issues[:limit] -%}
<li><code>{{ issue.type }}</code>: {{ issue.classes[:limit] | join(", ") }} ({{ issue.filepaths | length }} images)
{{- " → " ~ issue.suggested_name if issue.suggested_name }}</li>
{% endfor -%}
{% for note in audit.source.read_report.notes %}<li>{{ note }}</li>{% endfor %}
{% for warning in audit.warnings %}<li>Warning: {{ warning }}</li>{% endfor %}
</ul>
<div style="display: flex; flex-wrap: wrap; gap: 8px">
{% for finding in audit.issues[:limit] -%}
<div title="{{ finding.filepath }}" style="width: {{ size }}px; font-size: 12px; overflow-wrap: anywhere">
<img alt="" style="width: {{ size }}px; height: {{ size }}px; object-fit: contain"
src="data:image/jpeg;base64,{{ encode_thumbnail(audit.source, finding.filepath) }}"><br>
{{ finding.given_label }} → <b>{{ finding.suggested_label or "?" }}</b><br>score {{ "%.2f" % finding.label_score }}
</div>
{% endfor -%}
</div>
</div>
"""


def render_audit_html(audit: Any) -> str:
    """Return the counts, class issues, warnings and most suspect images of the `Audit` `audit`, as escaped HTML."""
    import jinja2

    environment = jinja2.Environment(autoescape=True)
    environment.filters["percent"] = "{:.1%}".format
    return environment.from_string(TEMPLATE).render(
        audit=audit, limit=MAX_SHOWN_ISSUES, size=THUMBNAIL_SIZE, encode_thumbnail=_encode_thumbnail
    )


def _encode_thumbnail(dataset: Dataset, path: str) -> str:
    """Return a Base64 JPEG of the image `path` of `dataset`. Empty if the file has changed since the audit."""
    try:
        image = dataset.get_samples([path]).open(0, THUMBNAIL_SIZE)
    except ImageDecodeError:
        return ""
    image.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
    image.save(stream := io.BytesIO(), "JPEG")
    return base64.b64encode(stream.getvalue()).decode()
