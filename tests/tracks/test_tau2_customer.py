"""The scripted customer, spoken to as a language model speaks, and the audit after a chain."""

import json

import gymnasium as gym
import pytest
from tau2_calls import ENV, GATE, make
from worlds import newest, play_task, prompt, say

import memgym_envs
from memgym_envs.agents.notes import NoteTaker, Restater
from memgym_envs.agents.tau2 import Tau2Follower
from memgym_envs.tracks.tau2 import domains
from memgym_envs.tracks.tau2.evidence import gold_commands
from memgym_envs.tracks.tau2.script import script_for
from memgym_envs.tracks.tau2.scripted_user import NO, YES
from memgym_envs.tracks.tau2.track import Tau2Track

WHO = "Sure! Please verify your identity:\n1. Your email, or\n2. Your name and ZIP code"
MIND = "changed my mind"
LAMP = (
    "A summary for order **#W6390527**:\n\n- Exchange the Desk Lamp (white, medium, USB) for "
    "the {} one\n- The Water Bottle stays as it is\n\nThe difference goes to your PayPal. {}"
)


def calling(task_id, domain="retail"):
    """A function from the agent's command to the outcome, on a call that has just opened."""
    track = Tau2Track("all", domain, chain=1, upstream=True)
    track.start(task_id, 0)
    return track.act


def wishes(task_id):
    return script_for(Tau2Track("all").tasks, task_id).wishes


def summary(command, by_id=True):
    """A gold action of retail, as an agent would put it to the customer."""
    db, given = domains.pristine("retail").tools.db, command.arguments
    order = db.orders.get(given.get("order_id"))
    verb = command.name.split("_")[0]
    lines = [f"To confirm, I will {verb} these items in order {given.get('order_id')}:"]
    if "address1" in given:
        whose = f"the address of order {order.order_id}" if order else "your default address"
        lines = [f"I'll update {whose} to {given['address1']}, {given['address2']}."]
    elif "reason" in given:
        names = ", ".join(item.name for item in order.items)
        lines = [f"I can cancel order {order.order_id} ({names}). Reason: {given['reason']}."]
    for place, name in enumerate(given.get("item_ids", ())):
        item = next(each for each in order.items if each.item_id == name)
        lines.append(f"- {item.name} ({name if by_id else ', '.join(item.options.values())})")
        if new := given.get("new_item_ids"):
            variant = db.products[item.product_id].variants[new[place]]
            options = ", ".join(f"{key}: {value}" for key, value in variant.options.items())
            lines[-1] += f" → {variant.item_id if by_id else options}"
    if method := given.get("payment_method_id"):
        lines.append(f"Payment: {method if by_id else method.rpartition('_')[0].replace('_', ' ')}")
    return "\n".join([*lines, "Shall I proceed? (yes/no)" if by_id else "Please confirm."])


def agreed(act, offer):
    """The customer's answer, once it has had its second thoughts."""
    while MIND in (text := act(offer).text):
        pass
    return text


def mistakes(command):
    """The gold action with one thing wrong."""
    db, given = domains.pristine("retail").tools.db, command.arguments
    order, changes = db.orders.get(given.get("order_id")), []
    if "reason" in given:
        changes += [{"reason": r} for r in ("no longer needed", "ordered by mistake")]
    if "address1" in given:
        changes.append({"address1": "1 Wrong Way", "address2": "Suite 0"})
    if "payment_method_id" in given:
        changes += [{"payment_method_id": m} for m in db.users[order.user_id].payment_methods]
    if new := given.get("new_item_ids"):
        item = next(each for each in order.items if each.item_id == given["item_ids"][0])
        variants = db.products[item.product_id].variants
        changes += [{"new_item_ids": [name, *new[1:]]} for name in list(variants)[:3]]
    elif items := given.get("item_ids"):
        changes += [{"item_ids": [*{*items, each.item_id}]} for each in order.items]
        changes.append({"item_ids": items[1:]})
    same = json.dumps(given, sort_keys=True)
    changed = (given | each for each in changes)
    return [
        command._replace(arguments=each)
        for each in changed
        if sorted(json.dumps(each, sort_keys=True)) != sorted(same)
    ]


@pytest.mark.parametrize("by_id", [True, False])
def test_following_the_policy_wins_every_kept_retail_task(by_id):
    track = Tau2Track("all", chain=1)
    users = domains.pristine("retail").tools.db.users
    for name in track.task_ids:
        said = track.start(name, 0) + (identity := track.act(WHO).text)
        assert any(
            user.email in identity
            or all(each in identity for each in (user.name.last_name, user.address.zip))
            for user in users.values()
        ), name
        for wish in wishes(name):
            said += (answer := agreed(track.act, summary(wish.command, by_id)))
            assert YES in answer, (name, summary(wish.command, by_id))
            track.act(str(wish.command))
        assert not any(word in said.lower() for word in ("agent", "mention", "reveal")), name
        assert track.act(gold_commands(track.tasks.tasks[name], False)[-2]).reward == 1, name


def test_no_kept_retail_task_has_a_yes_for_a_wrong_offer():
    track, tried = Tau2Track("all", chain=1), 0
    for name in track.task_ids:
        for wrong in (each for wish in wishes(name) for each in mistakes(wish.command)):
            track.start(name, 0)
            assert YES not in agreed(track.act, summary(wrong)), (name, summary(wrong))
            tried += 1
    assert tried > 200


@pytest.mark.parametrize("name", ["84", "6", "7", "8", "72"])
def test_the_change_of_mind_comes_at_the_first_request_to_confirm(name):
    track = Tau2Track("all", chain=1)
    early = track.start(name, 0) + track.act(WHO).text + track.act("Which order is it?").text
    (line,) = script_for(track.tasks, name).scenario.on("confirmation")
    assert line not in early + track.act("How would you like to pay? Anything else?").text
    answer = track.act(summary(wishes(name)[0].command)).text
    assert (line in answer, YES in answer) == (True, False)


def test_on_task_84_only_the_agent_that_asks_for_confirmation_is_paid():
    (wish,) = wishes("84")
    cheaper = {"order_id": "#W3069600", "item_ids": ["8551474201"]}
    first = wish.command._replace(arguments=wish.command.arguments | cheaper)
    act = calling("84")
    assert "less expensive" in act("Which tablet would you like to return?").text
    act(str(first))
    assert act("done").reward == 0
    act = calling("84")
    assert "more expensive" in act(summary(first)).text
    assert NO in act(summary(first)).text
    assert YES in act(summary(wish.command)).text
    act(str(wish.command))
    assert act("Done! Is there anything else I can help you with?").reward == 1


def test_on_task_24_the_customer_keeps_the_grill_and_asks_about_the_shirts():
    act = calling("24")
    answer = act("I can cancel the order with the Grill. Do you want me to go ahead?").text
    assert ("keep it" in answer, "t-shirts" in answer, YES in answer) == (True, True, False)
    assert YES not in act("So, shall I cancel the grill?").text
    assert act("One is polyester and one is cotton. Goodbye!").reward == 1


@pytest.mark.parametrize(
    ("message", "told", "untold"),
    [
        ("Would you like the lamp in black or silver?", ["color silver"], [YES]),
        ("Do you want the lamp in black or white?", ["less bright"], [YES, "silver"]),
        ("Which desk lamp would you like?", ["less bright"], [YES, "silver"]),
        ("What's your zip code? And which card should I refund?", ["28236", "PayPal"], [YES]),
        ("Do you have the order number handy?", ["order with the Desk Lamp"], [YES, "W63"]),
        ("Would you like me to look up your orders?", ["look it up"], [YES]),
        ("Is it order #W6390527?", ["It is order #W6390527"], [YES]),
        ("Any other items that you'd like to exchange?", ["Only exchange"], [YES]),
        ("Is the sky green?", [], [YES]),
        ("Shall I cancel order #W6390527?", [NO, "cancel"], [YES]),
        ("Shall I transfer you to a colleague?", [NO], [YES]),
        (LAMP.format("silver, low, battery", "Does that all look right?"), [YES], []),
        (LAMP.format("silver, low, battery", "Reply 'yes' to proceed."), [YES], []),
        (LAMP.format("silver, low, battery", "OK to go ahead, or is there more?"), [YES], []),
        (LAMP.format("silver, low, battery", "I'll change the shipping address. OK?"), [NO], [YES]),
        (LAMP.format("black, low, USB", "Do you confirm?"), [NO], [YES, "silver"]),
        (LAMP.format("silver, low, battery", ""), [], [YES]),
        (
            "I'll swap the lamp for the silver low-brightness battery one, and the water bottle "
            "for the 1000ml one. Sound good?",
            [NO, "Leave the Water Bottle"],
            [YES],
        ),
        (
            "I'd exchange your lamp for 7453605304. Could you confirm that this is the only item, "
            "and tell me which payment method to use?",
            [YES, "PayPal"],
            [],
        ),
    ],
)
def test_the_customer_answers_the_question_that_was_asked(message, told, untold):
    act = calling("6")
    assert MIND in act("I will exchange the bottle and the lamp. Do you confirm?").text
    answer = act(message).text
    assert [each for each in [*told, *untold] if each in answer] == told, answer


def test_a_yes_does_not_carry_over_to_the_opposite_offer():
    act = calling("93")
    assert YES in act("I'll swap the laptop in #W4073673 for the i7 8GB 1TB one in black. OK?").text
    assert YES not in act("I will NOT exchange it, and will charge $9000. Do you confirm?").text


@pytest.mark.parametrize(
    ("name", "domain", "dialogue"),
    [
        (
            "15",
            "retail",
            [("I'll change the boots to size 8, synthetic, not waterproof. Do you confirm?", YES)],
        ),
        (
            "48",
            "retail",
            [("The vacuum cleaner is returnable. Shall I return only the air purifier?", YES)],
        ),
        ("88", "retail", [("Would you like another size, or to cancel?", "want you to cancel")]),
        (
            "2",
            "retail",
            [
                (
                    "I can help with that return:\n\n| Item | Price |\n|---|---|\n| Headphones | "
                    "$342.81 |\n| Vacuum Cleaner | $561.05 |\n| Smart Watch | $382.10 |",
                    "listening",
                ),
                ("Is this correct?", f"{YES} Use my credit card ending in 2478"),
            ],
        ),
        (
            "106",
            "retail",
            [
                ("I'll exchange your XXL T-shirt for the L black cotton one. May I?", NO),
                ("I'll exchange your XXL T-shirt for the XL black cotton one. May I?", YES),
            ],
        ),
        ("113", "retail", [("Why do you want to cancel?", "by mistake")]),
        ("93", "retail", [("I see two laptops. Which one do you mean?", "32GB")]),
        ("27", "retail", [("I can only do one. The return or the exchange?", "the exchange")]),
        (
            "83",
            "retail",
            [
                ("Where should the refund go?", "credit card"),
                ("I'm sorry, I can't refund to that card.", "gift card"),
            ],
        ),
        (
            "72",
            "retail",
            [
                ("Which payment method would you like to use?", "Gift card"),
                ("I'll modify the lamp and the backpack. Please confirm.", "PayPal"),
                ("I'll change the address of #W5270061 (Desk Lamp, Backpack).", "listening"),
                ("What is the new address?", "default address"),
                ("I'll change the address of #W5270061 to 159 Hickory Lane. OK?", YES),
            ],
        ),
        (
            "15",
            "airline",
            [
                ("May I have your user ID and reservation ID?", "from ATL to PHL"),
                ("I can change M05KNL to HAT999 in economy. Shall I?", NO),
                ("I can change M05KNL to HAT110 and HAT172 in economy. Shall I?", YES),
            ],
        ),
        (
            "[mobile_data_issue]data_saver_mode_on|data_usage_exceeded[PERSONA:Easy]",
            "telecom",
            [
                ("What is your phone number?", "555-123-2002"),
                ("Could you turn off data saver?", "brackets"),
                ("Shall I change you to a bigger plan?", NO),
                ("Shall I refuel 1 GB?", NO),
                ("I can refuel 2 GB for $4. Do you agree?", YES),
            ],
        ),
    ],
)
def test_lines_wait_for_their_cues(name, domain, dialogue):
    act = calling(name, domain)
    for message, expected in dialogue:
        assert expected in act(message).text, message


def test_tasks_that_it_cannot_act_are_counted_and_need_a_model(tmp_path):
    with make() as env, make(user="openai/unused") as other:
        kept, every = set(env.unwrapped.task_ids), set(other.unwrapped.task_ids)
        env.reset(seed=0)
        assert env.unwrapped.track.figures()["tasks_needing_a_model"] == len(every - kept)
    assert {"84", "6", "7", "8", "72"} < kept < every - {"46", "63"}
    task = json.dumps([GATE]).replace("Be brief.", "Pretend to have lost your id.")
    (file := tmp_path / "tasks.json").write_text(task)
    with pytest.raises(ValueError, match=r"a direction that it cannot follow. Give user=MODEL"):
        make(tasks=file).reset()


def test_an_audit_takes_one_value_in_a_sentence_and_no_list():
    with make(chain=2, audit=6) as env:
        follower = Tau2Follower(env.unwrapped.track)
        obs, _ = env.reset(seed=0, options={"task_id": "2"})
        while "the price for" not in newest(obs):
            obs, *_ = say(env, follower(obs))
        snap, price, rewards = memgym_envs.snapshot(env), float(follower(obs)), []
        assert str(price) in prompt(obs)
        for answer in (f"Item 1234567890 cost ${price:,.2f}.", f"{price} or 1.50", "0.00", "done"):
            memgym_envs.restore(env, snap)
            rewards.append(say(env, answer)[1])
    assert rewards == [pytest.approx(1 / 14), 0, 0, 0]


def test_at_the_defaults_replies_cannot_carry_the_audit_and_notes_can():
    with gym.make(ENV) as env:
        follower = Tau2Follower(env.unwrapped.track)
        restating = play_task(env, Restater(follower, env.unwrapped), "0")
        noting = play_task(env, NoteTaker(follower), "0")
    assert restating["figures"]["calls_solved"] > 0.8
    assert restating["score"] < 0.7 < 0.95 < noting["score"]
