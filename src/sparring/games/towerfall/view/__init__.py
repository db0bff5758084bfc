"""How towerfall looks. It has a folder of its own, so that edits recompile no kernel."""

from sparring.games.view import View


class TowerfallView(View):
    pass
