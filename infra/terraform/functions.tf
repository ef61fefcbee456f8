locals {
  zips = coalesce(var.zips, "${path.module}/../../target/lambda")

  # A variable beats the file, so with a file these are left unset.
  sets_secret   = var.source_secret_arn != "" && !local.has_config
  sets_hash_key = var.hash_key_secret_arn != "" && !local.has_config
  sets_lake     = local.has_lake && !local.has_config
  sets_catalog  = local.has_catalog && !local.has_config

  sets_catalog_token      = var.catalog_token_secret_arn != "" && !local.has_config
  sets_catalog_credential = var.catalog_credential_secret_arn != "" && !local.has_config

  # The catalog decides where an Iceberg table is, so functions that differ in it would keep two.
  only_compact_has_catalog = local.sets_catalog && var.catalog_updates != "always"

  compact_variables = {
    TIDEGATE_ID            = var.pipelines[0]
    TIDEGATE_CONFIG        = var.config
    TIDEGATE_OPTIONS       = var.options
    TIDEGATE_TARGET        = local.sets_lake ? local.lake : ""
    TIDEGATE_CATALOG       = local.sets_catalog ? local.catalog : ""
    TIDEGATE_KEEP_REPLACED = var.keep_replaced
    TIDEGATE_KEEP_CHANGES  = var.keep_changes
    TIDEGATE_KEEP_DELETED  = var.keep_deleted

    TIDEGATE_CATALOG_TOKEN      = local.sets_catalog_token ? "secretsmanager://${var.catalog_token_secret_arn}" : ""
    TIDEGATE_CATALOG_CREDENTIAL = local.sets_catalog_credential ? "secretsmanager://${var.catalog_credential_secret_arn}" : ""
    TIDEGATE_FRESHNESS          = local.only_compact_has_catalog ? "off" : local.has_lake ? var.freshness : ""
    TIDEGATE_ICEBERG_VERSION    = local.has_lake ? var.iceberg_version : ""
  }
  drain_variables = merge(local.compact_variables, {
    TIDEGATE_SOURCE        = var.source_url
    TIDEGATE_SOURCE_SECRET = local.sets_secret ? "secretsmanager://${var.source_secret_arn}" : ""
    TIDEGATE_SOURCE_CA     = var.source_ca

    TIDEGATE_TEARDOWN_ON_DELETE = tostring(var.teardown_on_delete)

    TIDEGATE_TABLES     = var.tables
    TIDEGATE_TARGET     = local.sets_lake ? local.lake : var.target
    TIDEGATE_CATALOG    = local.sets_catalog && var.catalog_updates == "always" ? local.catalog : ""
    TIDEGATE_CHECKPOINT = local.checkpoint
    TIDEGATE_METRICS    = tostring(var.monitoring)

    TIDEGATE_COLUMNS       = var.columns
    TIDEGATE_HASH_KEY      = local.sets_hash_key ? "secretsmanager://${var.hash_key_secret_arn}" : ""
    TIDEGATE_REQUIRED_TAGS = var.required_tags
    TIDEGATE_STRICT        = var.strict ? "true" : ""
    TIDEGATE_AUDIT         = var.audit
    TIDEGATE_REPAIR        = var.repair ? "true" : ""
    TIDEGATE_REGISTRY      = var.registry_table != "" ? "dynamodb://${var.registry_table}" : ""
  })
  variables = {
    drain   = local.drain_variables
    compact = local.compact_variables
    status  = { TIDEGATE_ID = var.pipelines[0], TIDEGATE_CHECKPOINT = local.checkpoint }
  }

  # A binary has one role and one set of variables. The worker is apart so that an idle window does not pay for its memory.
  functions = {
    for name, function in {
      drain   = { binary = "drain", memory = var.drain_memory, timeout = 900 }
      worker  = { binary = "drain", memory = var.worker_memory, timeout = 900 }
      compact = { binary = "compact", memory = var.compact_memory, timeout = 900 }
      status  = { binary = "status", memory = 128, timeout = 30 }
    } : name => function if contains(keys(local.trusted_services), function.binary)
  }
  function_arns       = { for name in keys(local.functions) : name => "${local.arn.lambda}:function:${var.name}-${name}" }
  binaries_in_vpc     = var.hardened ? ["drain", "compact"] : length(var.subnet_ids) > 0 ? ["drain"] : []
  scheduled_functions = local.has_lake ? ["drain", "worker", "compact"] : ["drain", "worker"]
  failure_queue_arn   = "${local.arn.sqs}:${aws_sqs_queue.failures.name}"
}

resource "aws_cloudwatch_log_group" "function" {
  for_each          = local.functions
  name              = "/aws/lambda/${var.name}-${each.key}"
  retention_in_days = var.log_retention_days
  kms_key_id        = local.key
}

resource "aws_lambda_function" "this" {
  for_each         = local.functions
  function_name    = "${var.name}-${each.key}"
  filename         = "${local.zips}/${each.value.binary}/bootstrap.zip"
  source_code_hash = filebase64sha256("${local.zips}/${each.value.binary}/bootstrap.zip")
  runtime          = "provided.al2023"
  handler          = "bootstrap"
  architectures    = [var.architecture]
  memory_size      = each.value.memory
  timeout          = each.value.timeout
  role             = local.role_arns[each.value.binary]
  kms_key_arn      = local.key

  environment {
    variables = local.variables[each.value.binary]
  }

  # For verify, which keeps a hash of each value on disk.
  dynamic "ephemeral_storage" {
    for_each = each.key == "worker" ? [true] : []

    content {
      size = 10240
    }
  }

  logging_config {
    log_format = "Text"
    log_group  = aws_cloudwatch_log_group.function[each.key].name
  }

  dynamic "vpc_config" {
    for_each = contains(local.binaries_in_vpc, each.value.binary) ? [true] : []

    content {
      subnet_ids         = var.subnet_ids
      security_group_ids = var.security_group_ids
    }
  }

  depends_on = [aws_iam_role_policy_attachment.drain, aws_iam_role_policy_attachment.catalog]
}

resource "aws_lambda_function_url" "status" {
  count              = local.has_status_page ? 1 : 0
  function_name      = aws_lambda_function.this["status"].function_name
  authorization_type = "AWS_IAM"
}

resource "aws_sqs_queue" "failures" {
  name                      = "${var.name}-failures"
  message_retention_seconds = 1209600
  sqs_managed_sse_enabled   = var.hardened ? null : true
  kms_master_key_id         = local.key
}

# The next scheduled invocation is the retry, so none is repeated or left to pile up.
resource "aws_lambda_function_event_invoke_config" "this" {
  for_each                     = toset(local.scheduled_functions)
  function_name                = aws_lambda_function.this[each.key].function_name
  maximum_retry_attempts       = 0
  maximum_event_age_in_seconds = 300

  destination_config {
    on_failure {
      destination = local.failure_queue_arn
    }
  }
}
