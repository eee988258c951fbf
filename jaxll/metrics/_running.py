from jaxll.metrics._regret import Running, RunningRegret

__all__ = ["Running", "RunningRegret"]
