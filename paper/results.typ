// The only way in for measured numbers and figures. A lookup that finds nothing stops the build.

#let experiment-names = json(bytes(sys.inputs.experiments))
#let benchmark-names = json(bytes(sys.inputs.benchmarks))
#let stale = json(bytes(sys.inputs.stale))

#let experiment(name) = {
  let result = json("/experiments/results/" + name + ".json")
  assert(result.format == 1, message: name + ".json has a format that this paper cannot read")
  assert(result.size == "full", message: name + ".json is not from a full-size run")
  result
}

#let benchmark(name) = json("/benchmarks/results/" + name + ".json")

#let picture(name, key, width: 100%) = image(
  "/experiments/results/" + experiment(name).figures.at(key).file,
  width: width,
)

// An experiment's table, as a dictionary for each row.
#let records(name, key) = {
  let stored = experiment(name).tables.at(key)
  stored.data.map(cells => stored.columns.zip(cells).to-dict())
}

// The row whose first cells are `keys`.
#let record(name, key, ..keys) = {
  let found = records(name, key).find(row => row.values().slice(0, keys.pos().len()) == keys.pos())
  assert(found != none, message: name + ".json has no row " + repr(keys.pos()) + " in its table " + key)
  found
}

// A benchmark's rows whose case and quantity contain these texts or patterns.
#let rows(name, case: "", quantity: "") = {
  let found = benchmark(name).rows.filter(row => case in row.case and quantity in row.quantity)
  assert(found != (), message: name + ".json has no row " + repr((case, quantity)))
  found
}

#let row(name, case, quantity) = rows(name, case: case, quantity: quantity).first()
#let value(name, case, quantity) = row(name, case, quantity).value
#let values(name, ..filters) = rows(name, ..filters).map(row => row.value)
#let ratio(row) = row.peer_value / row.value

// The runs that `fit` and the best peer need, one row per problem.
#let searches(case) = rows("runs", case: case, quantity: regex("^runs to within [0-9.]+%$"))

#let doubt(claim) = claim.at("doubt", default: "")
#let claims = experiment-names.map(name => experiment(name).claims).flatten()
#let source-claims = claims.filter(claim => not claim.source.starts-with("jaxcal"))
#let verdicts(status) = source-claims.filter(claim => claim.status == status).len()
