locals {
  # Missing data leaves an alarm as it was, so a pipeline that stops reporting never looks recovered.
  pipeline_alarms = {
    failures = {
      description = "Half of the windows or more are failing."
      metric      = "Failures"
      statistic   = "Average"
      period      = 300
      comparison  = "GreaterThanOrEqualToThreshold"
      threshold   = 0.5
      missing     = "ignore"
    }
    silence = {
      description = "No window is reporting."
      metric      = "Failures"
      statistic   = "SampleCount"
      period      = var.max_silence_seconds
      comparison  = "LessThanThreshold"
      threshold   = 1
      missing     = "breaching"
      # Without FILL, CloudWatch goes by the last sample for several periods more.
      expression = "FILL(windows, 0)"
    }
    lag = {
      description = "The target is far behind the source."
      metric      = "LagSeconds"
      statistic   = "Minimum"
      period      = 300
      comparison  = "GreaterThanThreshold"
      threshold   = var.max_lag_seconds
      missing     = "ignore"
    }
    retained-wal = {
      description = "The slot keeps much WAL, which can fill the source's disk."
      metric      = "RetainedWalBytes"
      statistic   = "Minimum"
      period      = 300
      comparison  = "GreaterThanThreshold"
      threshold   = var.max_retained_wal_bytes
      missing     = "ignore"
    }
    oplog = {
      description = "The oplog will soon roll over the pipeline's position."
      metric      = "OplogSecondsLeft"
      statistic   = "Minimum"
      period      = 300
      comparison  = "LessThanThreshold"
      threshold   = var.min_oplog_seconds
      missing     = "ignore"
    }
    stale-tables = {
      description = "A table is no longer kept up to date."
      metric      = "StaleTables"
      statistic   = "Minimum"
      period      = 300
      comparison  = "GreaterThanThreshold"
      threshold   = 0
      missing     = "ignore"
    }
    # These two metrics are written only while they are above zero.
    held-tables = {
      description = "A table has been held for a quarter of an hour."
      metric      = "HeldTables"
      statistic   = "Maximum"
      period      = 300
      periods     = 3
      comparison  = "GreaterThanThreshold"
      threshold   = 0
      missing     = "notBreaching"
    }
    audit = {
      description = "The audit has found rows that differ from the source."
      metric      = "AuditDifferences"
      statistic   = "Maximum"
      period      = 300
      comparison  = "GreaterThanThreshold"
      threshold   = 0
      missing     = "notBreaching"
    }
  }

  any_failure = { statistic = "Sum", period = 3600, comparison = "GreaterThanThreshold", threshold = 0 }

  alarms = merge(
    {
      for pair in setproduct(var.pipelines, keys(local.pipeline_alarms)) :
      join("-", pair) => merge(local.pipeline_alarms[pair[1]], { namespace = "tidegate", dimensions = { Pipeline = pair[0] } })
    },
    # A function that is killed prints no metric, but Lambda counts it.
    {
      for name in ["drain", "worker"] : name => merge(local.any_failure, {
        description = "The function fails, runs out of memory or times out."
        namespace   = "AWS/Lambda"
        metric      = "Errors"
        dimensions  = { FunctionName = "${var.name}-${name}" }
        period      = 300
        periods     = 2
        missing     = "ignore"
      })
    },
    {
      compact = merge(local.any_failure, {
        description = "A compaction failed."
        namespace   = "AWS/Lambda"
        metric      = "Errors"
        dimensions  = { FunctionName = "${var.name}-compact" }
        missing     = "ignore"
      })
      scale-out = merge(local.any_failure, {
        description = "An execution of the state machine failed."
        namespace   = "AWS/States"
        metric      = "ExecutionsFailed"
        dimensions  = { StateMachineArn = local.state_machine_arn }
        missing     = "notBreaching"
      })
    },
  )

  topic_arns = [for topic in aws_sns_topic.alarms : "${local.arn.sns}:${topic.name}"]
}

# Encrypted only when hardened: CloudWatch cannot publish under AWS's own key for SNS, and a key of ours costs a dollar a month.
resource "aws_sns_topic" "alarms" {
  count             = var.monitoring ? 1 : 0
  name              = "${var.name}-alarms"
  kms_master_key_id = local.key
}

resource "aws_sns_topic_subscription" "email" {
  count     = var.monitoring && var.alarm_email != "" ? 1 : 0
  topic_arn = local.topic_arns[0]
  protocol  = "email"
  endpoint  = var.alarm_email
}

resource "aws_cloudwatch_metric_alarm" "this" {
  for_each            = { for name, alarm in local.alarms : name => alarm if var.monitoring && (name != "compact" || local.has_lake) }
  alarm_name          = "${var.name}-${each.key}"
  alarm_description   = each.value.description
  namespace           = can(each.value.expression) ? null : each.value.namespace
  metric_name         = can(each.value.expression) ? null : each.value.metric
  dimensions          = can(each.value.expression) ? null : each.value.dimensions
  statistic           = can(each.value.expression) ? null : each.value.statistic
  period              = can(each.value.expression) ? null : each.value.period
  evaluation_periods  = lookup(each.value, "periods", 1)
  comparison_operator = each.value.comparison
  threshold           = each.value.threshold
  treat_missing_data  = each.value.missing
  alarm_actions       = local.topic_arns
  ok_actions          = local.topic_arns

  dynamic "metric_query" {
    for_each = can(each.value.expression) ? [true] : []

    content {
      id          = "filled"
      expression  = each.value.expression
      return_data = true
    }
  }

  dynamic "metric_query" {
    for_each = can(each.value.expression) ? [true] : []

    content {
      id          = "windows"
      return_data = false

      metric {
        namespace   = each.value.namespace
        metric_name = each.value.metric
        dimensions  = each.value.dimensions
        stat        = each.value.statistic
        period      = each.value.period
      }
    }
  }
}
