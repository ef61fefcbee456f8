# Each is empty if it was not created.

output "bucket" {
  value = join("", aws_s3_bucket.lake[*].bucket)
}

output "table" {
  value = join("", aws_dynamodb_table.checkpoints[*].name)
}

output "database" {
  value = join("", aws_glue_catalog_database.lake[*].name)
}
