locals {
  pipeline_charts = [
    for chart in [
      ["Changes", "Changes", "Sum"],
      ["Rows loaded", "SnapshotRows", "Sum"],
      ["Lag, seconds", "LagSeconds", "Maximum"],
      ["Failed windows", "Failures", "Sum"],
      ["Stale tables", "StaleTables", "Maximum"],
      ["Held tables", "HeldTables", "Maximum"],
      ["Rows that differ", "AuditDifferences", "Maximum"],
      ["Retained WAL, bytes", "RetainedWalBytes", "Maximum"],
      ["Oplog left, seconds", "OplogSecondsLeft", "Minimum"],
      ] : {
      title   = chart[0]
      metrics = [[{ id = "e", expression = "SEARCH('{tidegate,Pipeline} MetricName=\"${chart[1]}\"', '${chart[2]}', 60)" }]]
    }
  ]

  function_charts = [
    for chart in [["Longest invocation, ms", "Duration", "Maximum"], ["Failed invocations", "Errors", "Sum"]] : {
      title   = chart[0]
      stat    = chart[2]
      period  = 60
      metrics = [for name in ["drain", "worker", "compact"] : ["AWS/Lambda", chart[1], "FunctionName", "${var.name}-${name}"]]
    }
  ]
}

resource "aws_cloudwatch_dashboard" "this" {
  count = var.monitoring ? 1 : 0
  # Dashboards' names are shared by all regions.
  dashboard_name = "${var.name}-${local.region}"
  dashboard_body = jsonencode({
    widgets = [
      for chart in concat(local.pipeline_charts, local.function_charts) :
      { type = "metric", width = 8, height = 6, properties = merge(chart, { region = local.region }) }
    ]
  })
}
