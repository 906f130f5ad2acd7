from dataclasses import replace

from noisyprompt.denoise.verdict import Denoiser
from noisyprompt.plugins import add_method


class BetterHalf(Denoiser):
    def judge(self, epoch, scores):
        verdict = self.by_agreement(scores().logits.softmax(1))
        score = 0.7 * self.state.get("score", verdict.score) + 0.3 * verdict.score
        self.state["score"] = score
        return replace(verdict, keep=score >= score.median(), score=score)


add_method("BetterHalf", like="PTNL", denoiser=BetterHalf)
