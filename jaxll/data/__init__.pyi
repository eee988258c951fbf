from ._combination import Combination as Combination
from ._combination import combine as combine
from ._combiner import Combiner as Combiner
from ._forecasts import Forecasts as Forecasts
from ._forecasts import read_forecasts as read_forecasts
from ._losses import Losses as Losses
from ._losses import read_losses as read_losses
