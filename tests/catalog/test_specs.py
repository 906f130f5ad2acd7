"""The catalog's download sources."""

from noisyprompt.catalog.specs import CATALOG

RESOURCES = [(name, resource) for name, spec in CATALOG.items() for resource in spec.resources]


def test_catalog_requires_manual_download_only_for_imagenet_and_food101n():
    assert {name for name, resource in RESOURCES if resource.manual_instructions} == {"imagenet", "food101n"}


def test_catalog_never_depends_on_google_drive_alone():
    for _, resource in RESOURCES:
        assert resource.manual_instructions or any("google" not in file.url for file in resource.remote_files)


def test_catalog_checksums_have_valid_length():
    for _, resource in RESOURCES:
        for algorithm, _, value in (file.checksum.partition(":") for file in resource.remote_files):
            assert len(value) == {"": 0, "md5": 32, "sha256": 64}[algorithm]
