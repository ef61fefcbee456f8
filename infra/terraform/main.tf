terraform {
  required_version = ">= 1.9"

  required_providers {
    aws = {
      source  = "registry.terraform.io/hashicorp/aws"
      version = "~> 6.0"
    }
  }
}

data "aws_caller_identity" "current" {}
data "aws_partition" "current" {}
data "aws_region" "current" {}

locals {
  account   = data.aws_caller_identity.current.account_id
  partition = data.aws_partition.current.partition
  region    = data.aws_region.current.region

  # ARNs are built from names, so that a plan shows every policy in full.
  arn = merge(
    { s3 = "arn:${local.partition}:s3::", iam = "arn:${local.partition}:iam::${local.account}" },
    {
      for service in ["dynamodb", "glue", "lambda", "logs", "sns", "sqs", "states"] :
      service => "arn:${local.partition}:${service}:${local.region}:${local.account}"
    },
  )

  has_config  = var.config != ""
  has_lake    = nonsensitive(var.target == "")
  has_catalog = local.has_lake && var.catalog_updates != "never"
}
