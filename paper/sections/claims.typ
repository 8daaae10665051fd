#import "../results.typ": *
#import "../format.typ": *

#heading(numbering: none)[Appendix: the sources' claims]

Each verdict is computed by the experiment that tests the claim. The tests are on synthetic data, except for the fuel
masses. Square brackets hold intervals over seeds or over resampled test cases, which miss one time in twenty.

- _Reproduced_ means that the claim held, with the whole interval on its side where the result is noisy. Where a printed
  formula or algorithm had to be mended first, the correction is given.
- _Inconclusive (noise)_ means that the interval allows both answers, or that two models tie so nearly that another seed
  could swap them.
- _Inconclusive (private data)_ means that the claim failed on our stand-in, but that it describes the source's own
  simulator or flights. A stand-in can support such a claim and cannot refute it.
- _Not reproduced_ means that the claim fails for a reason that does not depend on the source's data.

The last table holds jaxcal's own target.

#let colours = (
  "reproduced": rgb("#00694d"),
  "reproduced after a correction": rgb("#0057a0"),
  "inconclusive": rgb("#6b5900"),
  "not reproduced": rgb("#b3261e"),
)
#let source(claim) = claim.source.replace(regex("[()]"), "").split(", ").first()
#let place-in-source(claim) = claim.source.split(", ").slice(1).join(", ", default: "")
#let line(claim) = (
  [#claim.claim #if place-in-source(claim) != "" { text(fill: luma(90))[(#place-in-source(claim))] }],
  text(fill: colours.at(claim.status), claim.status + if doubt(claim) != "" { " (" + doubt(claim) + ")" }),
  {
    if claim.correction != "" {
      emph(if claim.status == "reproduced after a correction" [Correction: ] else [Even with this correction: ])
      claim.correction + " "
    }
    claim.evidence
  },
)

#set table.cell(breakable: false)
#for name in claims.map(source).dedup().sorted() {
  let own = claims.filter(claim => source(claim) == name)
  ruled(([#name: claim], [Verdict], [Evidence]), own.map(line), columns: (5fr, 2.2cm, 7fr), size: 7.8pt)
}
