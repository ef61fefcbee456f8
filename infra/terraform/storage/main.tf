# What outlives the deployment. Its encryption uses AWS's own keys, which cost nothing.

terraform {
  required_providers {
    aws = { source = "registry.terraform.io/hashicorp/aws" }
  }
}

resource "aws_s3_bucket" "lake" {
  count  = var.bucket == null ? 0 : 1
  bucket = var.bucket

  lifecycle {
    prevent_destroy = true
  }
}

resource "aws_s3_bucket_server_side_encryption_configuration" "lake" {
  count  = length(aws_s3_bucket.lake)
  bucket = aws_s3_bucket.lake[0].bucket

  rule {
    apply_server_side_encryption_by_default {
      sse_algorithm = "AES256"
    }
  }
}

resource "aws_s3_bucket_public_access_block" "lake" {
  count                   = length(aws_s3_bucket.lake)
  bucket                  = aws_s3_bucket.lake[0].bucket
  block_public_acls       = true
  block_public_policy     = true
  ignore_public_acls      = true
  restrict_public_buckets = true
}

resource "aws_s3_bucket_policy" "lake" {
  count  = length(aws_s3_bucket.lake)
  bucket = aws_s3_bucket_public_access_block.lake[0].bucket
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Deny"
      Principal = "*"
      Action    = "s3:*"
      Resource  = ["${var.s3_arn}:${var.bucket}", "${var.s3_arn}:${var.bucket}/*"]
      Condition = { Bool = { "aws:SecureTransport" = "false" } }
    }]
  })
}

resource "aws_dynamodb_table" "checkpoints" {
  count        = var.table == null ? 0 : 1
  name         = var.table
  billing_mode = "PAY_PER_REQUEST"
  hash_key     = "pipeline"
  range_key    = "item"

  attribute {
    name = "pipeline"
    type = "S"
  }

  attribute {
    name = "item"
    type = "S"
  }

  lifecycle {
    prevent_destroy = true
  }
}

resource "aws_glue_catalog_database" "lake" {
  count = var.database == null ? 0 : 1
  name  = var.database

  lifecycle {
    prevent_destroy = true
  }
}
