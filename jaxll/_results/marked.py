from jaxll._results.text import Math as Math
