locals {
  log_actions  = ["logs:CreateLogStream", "logs:PutLogEvents"]
  glue_actions = ["glue:GetTables", "glue:GetTable", "glue:CreateTable", "glue:UpdateTable", "glue:DeleteTable"]
  logs_arn     = "${local.arn.logs}:log-group:/aws/lambda/${var.name}"
  table_arn    = "${local.arn.dynamodb}:table/${local.table}"

  has_s3_tables    = startswith(var.catalog, "s3tables://")
  table_bucket_arn = split("?", trimprefix(var.catalog, "s3tables://"))[0]
  has_warehouse    = local.has_lake && var.warehouse_bucket_arn != ""

  storage_access = [
    {
      when     = local.has_lake
      Action   = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject"]
      Resource = "${local.arn.s3}:${local.bucket}/${var.prefix}/*"
    },
    # On the whole bucket: without it a missing object reads as forbidden.
    { when = local.has_lake, Action = "s3:ListBucket", Resource = "${local.arn.s3}:${local.bucket}" },
    {
      when     = local.has_glue
      Action   = local.glue_actions
      Resource = formatlist("${local.arn.glue}:%s", ["catalog", "database/${local.database}", "table/${local.database}/*"])
    },
    # Pipelines whose tables have the same names need a database each.
    {
      when     = local.has_glue && local.has_config
      Action   = concat(["glue:CreateDatabase"], local.glue_actions)
      Resource = formatlist("${local.arn.glue}:%s", ["catalog", "database/${local.database}__*", "table/${local.database}__*/*"])
    },
    {
      when     = local.has_s3_tables
      Action   = formatlist("s3tables:%s", ["GetTableBucket", "GetNamespace", "CreateNamespace", "CreateTable"])
      Resource = local.table_bucket_arn
    },
    # A table's ARN holds an id that the service makes up. The two actions on data stand for S3's on its objects.
    {
      when = local.has_s3_tables
      Action = formatlist("s3tables:%s", [
        "GetTableMetadataLocation", "UpdateTableMetadataLocation", "RenameTable", "DeleteTable", "GetTableData", "PutTableData",
      ])
      Resource = "${local.table_bucket_arn}/table/*"
    },
    {
      when     = local.has_lake && var.catalog_token_secret_arn != ""
      Action   = "secretsmanager:GetSecretValue"
      Resource = var.catalog_token_secret_arn
    },
    {
      when     = local.has_lake && var.catalog_credential_secret_arn != ""
      Action   = "secretsmanager:GetSecretValue"
      Resource = var.catalog_credential_secret_arn
    },
    {
      when     = local.has_warehouse
      Action   = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject"]
      Resource = "${var.warehouse_bucket_arn}/*"
    },
    { when = local.has_warehouse, Action = "s3:ListBucket", Resource = var.warehouse_bucket_arn },
    { Action = "sqs:SendMessage", Resource = local.failure_queue_arn },
    {
      when     = local.has_config
      Action   = "s3:GetObject"
      Resource = "${local.arn.s3}:${replace(trimprefix(var.config, "s3://"), "{id}", "*")}"
    },
    { when = var.kms_key_arn != "", Action = ["kms:Decrypt", "kms:GenerateDataKey"], Resource = var.kms_key_arn },
  ]

  statements = {
    drain = concat(local.storage_access, [
      { Action = local.log_actions, Resource = ["${local.logs_arn}-drain:*", "${local.logs_arn}-worker:*"] },
      {
        Action   = formatlist("dynamodb:%s", ["GetItem", "Query", "PutItem", "UpdateItem", "DeleteItem", "ConditionCheckItem"])
        Resource = local.table_arn
      },
      { when = var.source_secret_arn != "", Action = "secretsmanager:GetSecretValue", Resource = var.source_secret_arn },
      { when = var.source_ca != "", Action = "s3:GetObject", Resource = "${local.arn.s3}:${trimprefix(var.source_ca, "s3://")}" },
      { when = var.database_user_arn != "", Action = "rds-db:connect", Resource = var.database_user_arn },
      { when = var.hash_key_secret_arn != "", Action = "secretsmanager:GetSecretValue", Resource = var.hash_key_secret_arn },
      {
        when     = var.registry_table != ""
        Action   = ["dynamodb:GetItem", "dynamodb:Query", "dynamodb:Scan"]
        Resource = "${local.arn.dynamodb}:table/${var.registry_table}"
      },
    ])
    compact = concat(local.storage_access, [{ Action = local.log_actions, Resource = "${local.logs_arn}-compact:*" }])
    status = [
      { Action = local.log_actions, Resource = "${local.logs_arn}-status:*" },
      { Action = ["dynamodb:GetItem", "dynamodb:Query"], Resource = local.table_arn },
      {
        when      = var.kms_key_arn != ""
        Action    = "kms:Decrypt"
        Resource  = var.kms_key_arn
        Condition = { StringLike = { "kms:ViaService" = "dynamodb.*" } }
      },
    ]
    scale-out = [
      { Action = "lambda:InvokeFunction", Resource = local.function_arns.worker },
      # A Distributed Map runs each item as an execution of its own state machine.
      {
        Action = ["states:StartExecution", "states:DescribeExecution", "states:StopExecution"]
        Resource = [
          local.state_machine_arn,
          "${local.arn.states}:execution:${local.state_machine}:*",
          "${local.arn.states}:execution:${local.state_machine}/*",
        ]
      },
      { when = var.hardened, Action = ["kms:Decrypt", "kms:GenerateDataKey"], Resource = var.kms_key_arn },
    ]
    scheduler = [
      { Action = "lambda:InvokeFunction", Resource = [for name in local.scheduled_functions : local.function_arns[name]] },
      { when = var.scale_out_schedule != "", Action = "states:StartExecution", Resource = local.state_machine_arn },
    ]
  }

  trusted_services = merge(
    { drain = "lambda", scale-out = "states", scheduler = "scheduler" },
    local.has_lake ? { compact = "lambda" } : {},
    local.has_status_page ? { status = "lambda" } : {},
  )
  role_arns = { for name, policy in aws_iam_role_policy.this : name => "${local.arn.iam}:role/${policy.role}" }
}

module "policies" {
  source = "./policies"

  account    = local.account
  statements = local.statements
  in_vpc     = local.binaries_in_vpc
  confined   = var.hardened ? local.binaries_in_vpc : []
  vpc_id     = var.vpc_id
}

resource "aws_iam_role" "this" {
  for_each = local.trusted_services
  # Roles' names are shared by all regions.
  name               = "${var.name}-${each.key}-${local.region}"
  assume_role_policy = module.policies.trust[each.value]
}

resource "aws_iam_role_policy" "this" {
  for_each = local.trusted_services
  name     = each.key
  role     = aws_iam_role.this[each.key].name
  policy   = module.policies.documents[each.key]
}

resource "aws_iam_role_policy_attachment" "catalog" {
  for_each   = toset(local.has_lake && var.catalog_policy_arn != "" ? ["drain", "compact"] : [])
  role       = aws_iam_role.this[each.key].name
  policy_arn = var.catalog_policy_arn
}

resource "aws_iam_role_policy_attachment" "drain" {
  count      = var.drain_policy_arn == "" ? 0 : 1
  role       = aws_iam_role.this["drain"].name
  policy_arn = var.drain_policy_arn
}
