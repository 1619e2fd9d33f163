import collections
import dataclasses
import functools
import json
import math
import random
import time
from typing import Annotated, Literal

import pytest
import toys

from jaxrl import UserError, tasks
from jaxrl.run.parts import Part
from jaxrl.tasks import Problem, calls, tools
from jaxrl.tasks.conversations import Conversation
from jaxrl.tasks.rows import as_task


def book(city: Annotated[str, "Where to."], nights: int, bed: Literal["one", "two"] = "one"):
    """Books a room."""
    if nights > 9:
        time.sleep(1)
    return {"city": city, "price": 100 // nights, "bed": bed}


async def total(numbers: list[float], scale: float | None = None):
    return sum(numbers) * (scale or 1)


def call(name, **arguments):
    return json.dumps({"name": name, "arguments": arguments})


def test_a_functions_types_and_docstring_are_its_schema():
    assert calls.describe([book])[0]["function"] == {
        "name": "book",
        "description": "Books a room.",
        "parameters": {
            "type": "object",
            "properties": {
                "city": {"type": "string", "description": "Where to."},
                "nights": {"type": "integer"},
                "bed": {"type": "string", "enum": ["one", "two"]},
            },
            "required": ["city", "nights"],
        },
    }
    for bad, message in [([lambda x: x], "x of the tool .* needs a type"), ([book] * 2, "names")]:
        with pytest.raises(UserError, match=message):
            calls.describe(bad)


@pytest.mark.parametrize(
    ("text", "result", "failure"),
    [
        (call("book", city="Åre", nights=2), '{"city": "Åre", "price": 50, "bed": "one"}', None),
        (call("total", numbers=[1, 2.5], scale=None), "3.5", None),
        (call("book", city="", nights=0), "ZeroDivisionError", "error"),
        (call("book", city="", nights=10), "took too long", "timeout"),
        (call("book", city=""), "book needs nights", "malformed"),
        (call("book", city="", nights=True), "nights must be", "malformed"),
        (call("book", city="", nights=1, bed="no"), "bed must be", "malformed"),
        (call("book", city="", nights=1, pets=1), "no argument 'pets'", "malformed"),
        (call("total", numbers=["1"]), "numbers must be", "malformed"),
        (call("fly"), "The tools are book, total", "malformed"),
        ('{"name": "book", "arguments": 1}', "not an object", "malformed"),
        ("[]", "no name", "malformed"),
        ("book(1)", "not JSON", "malformed"),
        pytest.param("[" * 10**5, "Error", "malformed", id="deep"),
    ],
)
def test_whatever_becomes_of_a_call_is_text_for_the_model(text, result, failure):
    made = calls.make(text, [book, total], 0.3)
    assert result in made.text and made.failure == failure


@pytest.mark.parametrize(
    "tool", [functools.partial(book, "Oslo"), functools.partial(book, city="Oslo")]
)
def test_what_a_partial_has_bound_is_not_the_models_to_set(tool):
    assert "Oslo" in calls.make(call("book", nights=1), [tool], 5).text
    assert calls.make(call("book", nights=1, city="Rome"), [tool], 5).failure == "malformed"


def test_an_environment_that_meets_max_turns_is_cut_short():
    [problem] = as_task(toys.Echo, "").held_out(1)
    reply = Conversation(dataclasses.replace(problem, max_turns=1), 5).reply(
        [{"role": "assistant", "content": "a"}]
    )
    assert (reply.over, reply.cut, reply.reward) == (True, True, 1)


def test_a_message_without_a_call_is_the_answer_and_the_last_turn_makes_no_call():
    talk = Conversation(Problem("?", tools=[tools.calculator], max_turns=2), 5)
    one = f"<tool_call>{call('calculator', expression='6*7')}</tool_call>"
    history = [{"role": "assistant", "content": f"So. {one} <tool_call>{{"}]
    reply = talk.reply(history)
    assert (reply.messages[0], reply.calls) == (
        {"role": "tool", "content": "42"},
        (None, "malformed"),
    )
    for last, cut in [("42", False), (one, True)]:
        ended = talk.reply([*history, *reply.messages, {"role": "assistant", "content": last}])
        assert (ended.over, ended.cut, ended.calls) == (True, cut, ())


def test_an_environments_methods_are_tools_of_its_own_episode():
    class Tally:
        def reset(self, seed):
            self.count, self.tools = 0, [self.add]
            return "Count."

        def add(self, more: int):
            self.count += more
            return self.count

        def step(self, message):
            return None, self.count, True

    [problem] = as_task(Tally, "").held_out(1)
    for more in (2, 3):
        talk, said = (
            Conversation(problem, 5),
            [{"role": "assistant", "content": call("add", more=more)}],
        )
        said += [*talk.reply(said).messages, {"role": "assistant", "content": "Done."}]
        assert talk.reply(said).reward == Conversation(problem, 5).reply(said).reward == more


def test_the_calculator_agrees_with_python():
    rng = random.Random(0)

    def expression(depth):
        if not depth:
            return str(rng.choice([rng.randint(1, 9), -rng.randint(1, 9), 0.25]))
        return f"({expression(depth - 1)} {rng.choice('+-*')} {expression(depth - 1)}) / 3"

    for text in [*(expression(3) for _ in range(100)), "7 // 2 + 7 % 4", "2 ** -2", "9 ** 0.5"]:
        assert float(tools.calculator(text)) == pytest.approx(eval(text), abs=1e-9)
    assert [tools.calculator(text) for text in ("0.1 + 0.2", "2^70")] == ["0.3", str(2**70)]


@pytest.mark.parametrize(
    "text",
    ["len('a')", "x", "().real", "'a' * 3", "9 ** 9 ** 9", "1 / 0", "(-1) ** 0.5", "1 +", "1e999"],
)
def test_the_calculator_refuses_all_else(text):
    with pytest.raises(ValueError, match=r"\w"):
        tools.calculator(text)


def test_search_ranks_by_bm25(tmp_path):
    rng, words = random.Random(0), ["ant", "bee", "cat", "dog", "eel", "fox"]
    passages = [rng.choices(words, range(1, 7), k=rng.randint(1, 12)) for _ in range(20)]
    (path := tmp_path / "corpus.csv").write_text("\n".join(["Text", *map(" ".join, passages)]))
    mean, having = (
        sum(map(len, passages)) / 20,
        collections.Counter(w for p in passages for w in set(p)),
    )

    def score(passage):
        damping = 1.2 * (0.25 + 0.75 * len(passage) / mean)
        return sum(
            math.log(21 / (having[w] + 0.5)) * 2.2 * passage.count(w) / (passage.count(w) + damping)
            for w in ("ant", "cat")
        )

    search = functools.partial(tools.search, path=str(path), results=4)
    best = sorted(passages, key=score, reverse=True)[:4]
    assert search("Ant, cat?").split("\n\n") == [" ".join(passage) for passage in best]
    assert search("owl") == "Nothing matches."
    assert list(calls.describe([search])[0]["function"]["parameters"]["properties"]) == ["query"]


def test_a_bad_corpus_is_the_users_error_and_not_the_models(tmp_path):
    (path := tmp_path / "corpus.jsonl").write_text('{"body": "a"}')
    with pytest.raises(UserError, match="needs a column `text`"):
        tasks.with_tools(
            task=Part(tasks.arithmetic), tools=[Part(tools.search, {"path": str(path)})]
        )


@pytest.mark.parametrize("seed", range(20))
def test_halving_wins_the_game_and_is_paid_all_the_progress(seed):
    game, low, high, paid, over = tasks.guessing(progress=0.5), 1, 15, 0, False
    game.reset(seed)
    while not over:
        reply, reward, over = game.step(str(guess := (low + high) // 2))
        low, high = (guess + 1, high) if reply == "higher" else (low, guess - 1)
        paid += reward
    assert game.solved and paid == pytest.approx(1.5)


def test_training_never_meets_a_held_out_seed_and_levels_make_problems_repeat():
    task = as_task(lambda: tasks.guessing(levels=3), "game")
    trained = {problem.source for problem in task.propose(None, 50, 0)[1]}
    assert len(trained) == 3 and not trained & {problem.source for problem in task.held_out(50)}
