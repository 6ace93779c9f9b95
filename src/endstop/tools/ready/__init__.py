"""Ready-made tools. Each enforces its own limits, whatever the policy says."""

from endstop.tools.human_input import ask_user, hand_off
from endstop.tools.ready.arithmetic import calculator
from endstop.tools.ready.files import file_tools
from endstop.tools.ready.http import Site, http_tools
from endstop.tools.ready.sql import sql_tools

__all__ = ["Site", "ask_user", "calculator", "file_tools", "hand_off", "http_tools", "sql_tools"]
