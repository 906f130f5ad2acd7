import open_clip

from noisyprompt.prompts.promptsrc import get_teacher_templates


def test_teacher_templates_match_open_clip():
    expected = [template("cat") for template in open_clip.OPENAI_IMAGENET_TEMPLATES[:60]]
    assert [template.format("cat") for template in get_teacher_templates()] == expected
