variable "bucket" {
  description = "The bucket to create, or null."
  type        = string
}

variable "table" {
  description = "The checkpoint table to create, or null."
  type        = string
}

variable "database" {
  description = "The Glue database to create, or null."
  type        = string
}

variable "s3_arn" {
  description = "What precedes the colon and the name in a bucket's ARN."
  type        = string
}
