#import "format.typ": num

// A small log-log panel. Each curve is a stroke and its (x, y) points, and the ticks are the ends of the data.
#let panel(title, x-label, curves, width: 2.7cm, height: 1.9cm) = {
  set text(size: 7pt)
  let ends(axis) = {
    let values = curves.map(curve => curve.points.map(point => point.at(axis))).flatten()
    (calc.min(..values), calc.max(..values))
  }
  // Time spans at least as many decades as size, so that a time which hardly grows looks flat.
  let decades(axis) = calc.max(calc.log(ends(axis).last() / ends(axis).first()), 0.01)
  let share(value, axis) = {
    let middle = calc.sqrt(ends(axis).product())
    0.5 + 0.84 * calc.log(value / middle) / calc.max(decades(0), decades(axis))
  }
  let at((x, y)) = (width * share(x, 0), height * (1 - share(y, 1)))
  let centred(x, y, body) = place(dx: x - 1cm, dy: y - 1cm, box(width: 2cm, height: 2cm, align(center + horizon, body)))
  let frame = box(width: width, height: height, stroke: 0.4pt, align(top + left, {
    for x in ends(0) { centred(width * share(x, 0), height + 6pt, num(x)) }
    for y in ends(1).slice(if decades(1) < 0.2 * decades(0) { 1 } else { 0 }) {
      let label = box(width: 1.1cm, height: 8pt, align(right + horizon, num(y, digits: 2)))
      place(dx: -1.1cm - 2pt, dy: height * (1 - share(y, 1)) - 4pt, label)
    }
    for curve in curves {
      let points = curve.points.map(at)
      for (start, end) in points.zip(points.slice(1)) { place(line(start: start, end: end, stroke: curve.stroke)) }
      for (x, y) in points { centred(x, y, circle(radius: 1.2pt, fill: curve.stroke.paint)) }
    }
  }))
  pad(left: 1.1cm, stack(spacing: 4pt, strong(title), frame, v(7pt), x-label))
}
