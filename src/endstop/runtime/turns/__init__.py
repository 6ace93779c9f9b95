"""An agent's turns: playing its pattern live or from the journal, with forks, inner agents and queued tasks."""
