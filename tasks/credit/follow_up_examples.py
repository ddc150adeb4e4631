"""Model-written follow-ups from which the follow-up classifier is fitted, with the configured encoder."""

_BY_KIND = {
    "thanks": """
        Thanks! | Thank you so much | thx | Thanks, that worked. | Perfect, thank you. | Great, that fixed it.
        That's exactly what I needed. | Awesome | Brilliant, cheers | That helps a lot | Got it, thanks
        It works now. | Problem solved. | You've been very helpful. | Much appreciated | Excellent answer
        Ah, that makes sense now. | That did the trick | Nice, that's it. | Yes, that's right, thank you
        Wonderful, all sorted. | I love it | Cool, good to know | Good job | That answers my question.
        No more problems, thanks for the help | Wow, that's really interesting | Spot on. | Very clear, thank you
        Great, it runs without errors now | Thanks, I found it | Merci beaucoup | Muchas gracias | Danke schön
    """,
    "complaint": """
        That's wrong. | No, that's not what I asked. | That didn't work. | It still doesn't work.
        This is useless. | You didn't answer my question. | That makes no sense. | Not helpful at all
        You're not listening to me | You already said that. | Stop repeating yourself | What are you talking about?
        I already tried that and it did nothing | Thanks for nothing. | Thanks, but that's not what I meant.
        Thank you, but it still fails | No, you misunderstood. | That is incorrect | Wrong answer, try again
        I get the same error as before | Terrible service | You are so stupid | That has nothing to do with it
        I didn't ask about that | Ugh, this is so frustrating | That's not true. | You made that up
        Nope, not it | Huh? I don't understand what you mean | Your answer is out of date | That doesn't help me
        I just told you that | Great, now it's even more broken | What a waste of time | No, I said the other one
        Ce n'est pas ça | Eso no funciona | Das ist falsch
    """,
    "person": """
        Let me talk to a human. | I want to speak to a real person | Agent please | Get me a representative
        Can you transfer me to someone? | Connect me to customer service | I need to speak with your manager
        Is there an actual person I can talk to? | Human! | Operator | Please escalate this to a supervisor
        I don't want to talk to a bot | Put me through to a live agent | Can somebody from support call me?
        Just give me someone who can help | I'd rather chat with a member of staff | Quiero hablar con una persona
    """,
    "other": """
        OK | Yes | No | Sure | Hello | Goodbye | Maybe later | One moment | Yes, please go ahead. | No, that's all.
        I have another question. | How much does it cost? | What about next week? | Can you make it shorter?
        My order number is 48213. | My email is on the account | The second option, please. | I'm in Canada
        Now translate it into French | And how do I cancel? | Can you give me an example? | Tell me more
        How long will that take? | What are your opening hours? | I'd like to change my address
        Do you like music? | I have two dogs and a cat | What's the weather like there? | Who won the game?
        Write a unit test for it too | Use the card ending in 4421 | I want to book a flight on Friday
        My parcel hasn't arrived yet | My printer is not working | I was charged twice for my order
        Why was my payment declined? | I can't log in to my account | I forgot my password | I want a refund
        The app crashes when I open it | I received the wrong size | Someone stole my phone
        There is a fee on my bill that I don't recognise | The price on my invoice is wrong, why?
        How do I transfer a file to someone? | Can I send a gift to another person? | Please help me with my order
        I need help setting up my device | Why is my request still pending? | Is it available in my country?
        I don't know my account number | I don't have the receipt | I tried to pay and it failed
        Do you support other languages? | What documents do I need? | Is there a limit? | I think so
        Where can I find my settings? | I didn't get the confirmation code | Why can't I add a new user?
    """,
}

EXAMPLES = [
    (text.strip(), kind)
    for kind, block in _BY_KIND.items()
    for line in block.strip().splitlines()
    for text in line.split("|")
]

# Pairs that ask the same thing, and pairs that only share a subject. Between them lies the encoder's threshold.
REPHRASED = [
    ("How do I reset my password?", "I mean, how can I get a new password?"),
    ("When will my order arrive?", "What day is my order going to be delivered?"),
    ("Can I return these shoes?", "Is it possible to send the shoes back?"),
    ("How do I sort a list in Python?", "What's the way to order a Python list?"),
    ("Why was I charged twice?", "I'm asking why there are two charges"),
    ("Cancel my subscription", "I want to end my subscription"),
]
RELATED = [
    ("How do I reset my password?", "How long must a password be?"),
    ("When will my order arrive?", "Can I change the delivery address of my order?"),
    ("Can I return these shoes?", "Do these shoes come in black?"),
    ("How do I sort a list in Python?", "How do I remove duplicates from a Python list?"),
    ("Why was I charged twice?", "Can I get a receipt for the charge?"),
    ("Cancel my subscription", "How much is the yearly subscription?"),
]
