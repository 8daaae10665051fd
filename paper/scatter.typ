// A square log-log scatter with its diagonal. Each group is a name, a colour and (x, y) points.
#let scatter(groups, x-label, y-label, side: 5.6cm) = {
  set text(size: 8pt)
  let all = groups.map(group => group.points).flatten()
  let (low, high) = (calc.min(..all) / 1.3, calc.max(..all) * 1.3)
  let along(x) = side * calc.log(x / low) / calc.log(high / low)
  let ticks = range(5).map(power => (1, 3).map(k => k * calc.pow(10, power))).flatten()
  let dot(colour) = circle(radius: 2pt, fill: colour.transparentize(20%))
  let centred(x, y, body) = place(dx: x - 1cm, dy: y - 1cm, box(width: 2cm, height: 2cm, align(center + horizon, body)))
  let frame = box(width: side, height: side, stroke: 0.5pt, align(top + left, {
    for tick in ticks.filter(tick => low < tick and tick < high) {
      place(dx: along(tick), line(angle: 90deg, length: side, stroke: 0.3pt + luma(215)))
      place(dy: side - along(tick), line(length: side, stroke: 0.3pt + luma(215)))
      centred(along(tick), side + 7pt, str(tick))
      centred(-10pt, side - along(tick), str(tick))
    }
    place(line(start: (0pt, side), end: (side, 0pt), stroke: (thickness: 0.5pt, dash: "dashed")))
    for group in groups {
      for (x, y) in group.points { centred(along(x), side - along(y), dot(group.colour)) }
    }
    place(dx: 3pt, dy: 3pt, box(fill: white, inset: 2pt, grid(
      columns: 2, gutter: 3pt, align: horizon,
      ..groups.map(group => (dot(group.colour), group.name)).flatten(),
    )))
  }))
  grid(
    columns: 2, column-gutter: 21pt, row-gutter: 15pt, align: center + horizon,
    rotate(-90deg, reflow: true, y-label), frame, none, x-label,
  )
}
