"""One small task for each topology, on which to try a real model.

`TASKS` maps the name of an agent in agents.py to its task. No prompt holds an answer or an example of the kind.
"""

from endstop.evaluation import Task

TASKS = {
    "star": Task("A crate holds 14 jars. How many jars are in 6 crates?", 84),
    "nested": Task("A train covers 180 km in 3 hours. How many km does it cover in one hour?", 60),
    "assembly_line": Task("A shirt costs 40 euros, less 25 percent. How many euros is that?", 30),
    "hand_off": Task("How many minutes are there in three and a half hours?", 210),
    "peer_review": Task("Ann has 23 stamps, gives 8 away and buys 12. How many has she now?", 27),
    "debate": Task("What is the smallest prime factor of 91?", 7),
    "consensus": Task("How many days do March, April and May have together?", 92),
    "role_play": Task("A rectangle is 9 m long and 4 m wide. How many metres is its perimeter?", 26),
    "conversation_graph": Task("Five friends share 135 nuts equally. How many does each get?", 27),
}
