// Numbers, derived wording and tables.

#let grouped(digits) = if digits.len() > 3 { grouped(digits.slice(0, -3)) + "," + digits.slice(-3) } else { digits }

// `digits` significant figures. Whole numbers stay whole, and a blank is a dash.
#let num(x, digits: 3) = {
  if x == none { return [–] }
  if x < 0 { return [−#num(-x, digits: digits)] }
  if x == calc.round(x) { return grouped(str(int(x))) }
  let power = calc.floor(calc.log(x))
  let scaled = int(calc.round(x * calc.pow(10.0, digits - 1 - power)))
  if str(scaled).len() > digits { (power, scaled) = (power + 1, calc.quo(scaled, 10)) }
  let figures = str(scaled)
  if power >= digits - 1 { return grouped(str(int(calc.round(x)))) }
  if power < -4 { return box[#num(x * calc.pow(10.0, -power), digits: 2)×10#super(typographic: false)[−#(-power)]] }
  if power < 0 { "0." + "0" * (-power - 1) + figures } else { figures.slice(0, power + 1) + "." + figures.slice(power + 1) }
}

#let about(x) = num(x, digits: 2)
#let percent(share) = [#about(100 * share)%]

#let span(values, digits: 3) = {
  let (low, high) = (calc.min(..values), calc.max(..values)).map(x => num(x, digits: digits))
  if low == high { low } else [#low to #high]
}

#let geometric(values) = calc.exp(values.map(calc.ln).sum() / values.len())
#let median(values) = {
  let (sorted, n) = (values.sorted(), values.len())
  (sorted.at(calc.quo(n - 1, 2)) + sorted.at(calc.quo(n, 2))) / 2
}

// A row with an estimate and the ends of its interval.
#let bracketed(row, digits: 3) = [#num(row.estimate, digits: digits) \[#num(row.low, digits: digits), #num(row.high, digits: digits)\]]

#let listed(items) = items.join(", ", last: " and ")

// How `x` stands to `other`, where less is better.
#let against(x, other) = if calc.abs(x / other - 1) < 0.01 [level with] else if x < other [ahead of] else [behind]

// Text is set left and numbers right, by each column's cells.
#let ruled(header, lines, columns: none, size: 8.5pt, align: none) = {
  set text(size: size, hyphenate: false)
  set par(justify: false, leading: 0.45em)
  let numeric(column) = lines.any(line => type(line.at(column)) in (int, float))
  table(
    columns: if columns == none { header.len() } else { columns },
    align: if align == none { (column, _) => if numeric(column) { right } else { left } } else { align },
    stroke: none,
    inset: (x: 4pt, y: 2.7pt),
    table.hline(stroke: 0.7pt),
    table.header(..header.map(strong), table.hline(stroke: 0.4pt)),
    ..lines.flatten().map(cell => if type(cell) in (int, float, type(none)) { num(cell) } else { cell }),
    table.hline(stroke: 0.7pt),
  )
}
