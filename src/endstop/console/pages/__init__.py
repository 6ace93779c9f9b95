"""The pages. They only read: their forms go to the API. Each is fetched again whenever its version changes."""

from endstop.console.pages import calls, controls, inbox, overview, policies, runs, sessions

routers = [module.router for module in (sessions, inbox, runs, calls, overview, controls, policies)]
