#import "../results.typ": *
#import "../format.typ": *

#heading(numbering: none)[Appendix: the sources' claims]

Each verdict is computed by the experiment that tests the claim. The tests are on synthetic data, but for the load
forecasts and the fuel masses. "Not reproduced" says that the claim failed our test, not that the source misreported its
own data. A verdict compares
point estimates, so where the evidence shows a near tie, as among the forests, it could go either way. The thesis orders its solvers by their theoretical rates; trying that order on real experts is our own
test. Numbered runs are those of the `rates` experiment. The last table holds jaxcal's own target.

#let colours = (
  "reproduced": rgb("#00694d"),
  "reproduced after a correction": rgb("#0057a0"),
  "not reproduced": rgb("#b3261e"),
)
#let source(claim) = claim.source.replace(regex("[()]"), "").split(", ").first()
#let place-in-source(claim) = claim.source.split(", ").slice(1).join(", ", default: "")
#let line(claim) = (
  [#claim.claim #if place-in-source(claim) != "" { text(fill: luma(90))[[#place-in-source(claim)]] }],
  text(fill: colours.at(claim.status), claim.status),
  {
    if claim.correction != "" {
      emph(if claim.status == "not reproduced" [Even with this correction: ] else [Correction: ])
      claim.correction + " "
    }
    claim.evidence
  },
)

#set table.cell(breakable: false)
#for name in claims.map(source).dedup().sorted() {
  let own = claims.filter(claim => source(claim) == name)
  ruled(([#name: claim], [Verdict], [Evidence]), own.map(line), columns: (5fr, 2.2cm, 7fr), size: 7.2pt)
}
