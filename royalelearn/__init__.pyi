from . import config as config
from . import kernels as kernels
from .errors import Refusal as Refusal
from .kernels.plan import plan as plan
from .kernels.step import step as step
from .learner import Learner as Learner
from .rollout.collect import collect as collect
from .rollout.opponents.tactician import Tactician as Tactician
from .run.amend import amend as amend
from .run.create import init as init
from .storage.bots import load_bot as load_bot
from .storage.checkpoint import load as load
from .storage.checkpoint import save as save
from .storage.validity import with_value as with_value
from .tools.evaluation import evaluate as evaluate
from .tree import digest as digest
from .tree.diff import diff as diff

__version__: str
