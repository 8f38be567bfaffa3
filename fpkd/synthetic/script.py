"""What the generated actors say, and how they feel, by IEMOCAP's emotion codes."""

import random

LINES = {
    "hap": (
        "I'm so glad you came.",
        "This has been a lovely evening.",
        "You always know how to make me smile.",
        "It's good to be home again.",
        "Thank you, that was really kind of you.",
        "I feel lucky to have you around.",
        "What a sweet little garden you have.",
        "I'm pleased with how it all turned out.",
    ),
    "sad": (
        "I miss her every single day.",
        "We had to put the old dog to sleep.",
        "The house feels so empty now.",
        "I never got to say goodbye.",
        "I don't think he is coming back.",
        "I cried the whole way home.",
        "Nobody came to see me.",
        "It hurts just to look at the photos.",
    ),
    "neu": (
        "The train leaves at ten past four.",
        "I'll need your name and address.",
        "The forms are on the second shelf.",
        "We could take the bus or walk.",
        "It opens on Monday, I think.",
        "Put it next to the window.",
        "There are two copies in the folder.",
        "The meeting moved to the other room.",
    ),
    "ang": (
        "Don't you dare talk to me like that!",
        "You lied to my face!",
        "Get out of my house, now!",
        "How could you be so selfish?",
        "Keep your hands off my things!",
        "I will never forgive you for this!",
        "Shut up and listen for once!",
        "You had no right to read that letter!",
    ),
    "exc": (
        "I got in, I actually got in!",
        "We're flying to Lisbon tomorrow!",
        "Guess what, she said yes!",
        "I can't wait to tell everyone!",
        "Front row tickets, can you believe it?",
        "Oh wow, we won the whole thing!",
        "Quick, come and look at this!",
        "Only two more days until the party!",
    ),
    "fru": (
        "I've been on hold for an hour.",
        "This is the third time I've filled this in.",
        "Why does nothing ever work?",
        "We keep going round in circles.",
        "I already told the last person all that.",
        "I've tried everything and it still won't start.",
        "They lost my bag again.",
        "Every office just sends me to another one.",
    ),
}
MOOD_KEPT = 0.4  # the chance that an actor's next turn has the emotion of their last


def next_emotion(last: str | None, rng: random.Random) -> str:
    return last if last and rng.random() < MOOD_KEPT else rng.choice(list(LINES))
