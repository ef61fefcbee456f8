# A module of its own, so that one `state rm` takes all that must outlive the deployment out of a destroy.
module "storage" {
  source = "./storage"

  bucket          = local.has_lake && var.bucket == "" ? "${var.name}-${local.account}-${local.region}" : null
  table           = var.checkpoint_table == "" ? var.name : null
  database        = local.has_glue && var.glue_database == "" ? replace(var.name, "-", "_") : null
  table_keys      = ["pipeline", "item"]
  encrypts_by_key = var.hardened
  key_arn         = local.key
  s3_arn          = local.arn.s3
}

locals {
  bucket   = var.bucket != "" ? var.bucket : module.storage.bucket
  table    = var.checkpoint_table != "" ? var.checkpoint_table : module.storage.table
  database = var.glue_database != "" ? var.glue_database : module.storage.database

  checkpoint = "dynamodb://${local.table}"
  lake       = "s3://${local.bucket}/${var.prefix}"
  catalog    = local.has_glue ? "glue://${local.database}" : var.catalog
}
