import dataclasses

import pytest
from checkpoint_files import write_tokenizer

from jaxrl import UserError
from jaxrl.models import Tokenizer, from_scratch

CHAT = [{"role": "user", "content": "a b"}]


@pytest.fixture
def tokenizer(tmp_path):
    write_tokenizer(tmp_path)
    return Tokenizer.from_folder(tmp_path)


def test_every_prompt_has_exactly_one_bos(tokenizer):
    assert tokenizer.encode("a b") == tokenizer.encode("<s> a b") == [1, 5, 6]
    assert tokenizer.encode(CHAT) == tokenizer.encode_prompt("a b") == [1, 3, 5, 6, 2, 4]
    assert dataclasses.replace(tokenizer, chat=False).encode_prompt("a b") == [1, 5, 6]


def test_every_declared_end_token_is_a_stop(tokenizer):
    assert tokenizer.stop_ids == (0, 2)


def test_a_target_has_no_bos_and_ends_as_the_template_ends_a_turn(tokenizer):
    assert tokenizer.encode_target("c") == [7, 2]
    assert dataclasses.replace(tokenizer, chat=False).encode_target("c") == [7, 0]


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "no chat template"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ messages.append(1) }}", "unsafe"),
    ],
)
def test_messages_that_cannot_be_rendered_are_explained(tokenizer, template, message):
    with pytest.raises(UserError, match=message):
        dataclasses.replace(tokenizer, template=template).encode(CHAT)


def test_training_prompts_do_not_depend_on_the_day():
    dated = dataclasses.replace(from_scratch().tokenizer, template="{{ strftime_now('%F') }}")
    assert (
        dated.decode(dated.encode_prompt("x")) == "2025-01-01" != dated.decode(dated.encode(CHAT))
    )


def test_a_new_models_bytes_carry_any_text_through_saving(tmp_path):
    from_scratch().tokenizer.save(tmp_path)
    tokenizer, text = Tokenizer.from_folder(tmp_path), " naïve\n\t数学 🙂"
    assert tokenizer.decode(tokenizer.encode(text)) == text
    assert tokenizer.stop_ids == (0,)
