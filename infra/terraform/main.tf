terraform {
  required_version = ">= 1.9"

  required_providers {
    aws = {
      source  = "registry.terraform.io/hashicorp/aws"
      version = "~> 6.0"
    }
  }
}

module "account" {
  source = "./account"
}

locals {
  account = module.account.id
  region  = module.account.region
  arn     = module.account.arn

  # What encrypts all that is created. Null is AWS's own keys.
  key = var.hardened ? var.kms_key_arn : null

  has_config  = var.config != ""
  has_lake    = nonsensitive(var.target == "")
  has_catalog = local.has_lake && var.catalog_updates != "never"
  has_glue    = local.has_catalog && var.catalog == ""
  # A function's URL cannot be private.
  has_status_page = !var.hardened
}
