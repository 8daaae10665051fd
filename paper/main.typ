#let title = "jaxcal: calibrating slow simulators against time series from few runs"
#let author = "The jaxcal project"

#set document(title: title, author: author, date: none)
#set page(paper: "a4", margin: (x: 1.9cm, y: 2cm), numbering: "1")
#set text(font: "Libertinus Serif", size: 10pt, lang: "en", region: "gb")
#set par(justify: true, leading: 0.55em, spacing: 0.9em)
#set heading(numbering: "1.1")
#set math.equation(numbering: "(1)")
#set figure(placement: auto, gap: 0.7em)
#show heading.where(level: 1): set text(size: 12pt)
#show heading.where(level: 2): set text(size: 10.5pt)
#show figure.where(kind: table): set figure.caption(position: top)
#show figure.caption: set text(size: 9pt)
#show figure.caption: set align(left)

#align(center)[#text(size: 15pt, strong(title)) #v(0.2em) #author]

#include "sections/introduction.typ"
#include "sections/related.typ"
#include "sections/method.typ"
#include "sections/aggregation.typ"
#include "sections/mirror.typ"
#include "sections/thesis.typ"
#include "sections/peers.typ"
#include "sections/real_data.typ"
#include "sections/errata.typ"
#include "sections/limits.typ"
#include "sections/references.typ"
#include "sections/claims.typ"
