from .main import dp

dp()
