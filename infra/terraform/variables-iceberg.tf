# The Iceberg tables of current rows

variable "freshness" {
  description = "How far the Iceberg tables may trail, or off. Empty leaves it to the configuration file. Off when only compaction updates Glue."
  type        = string
  default     = "5m"

  validation {
    condition     = can(regex("^(off|[0-9]\\S*[a-z])?$", var.freshness))
    error_message = "Give a duration with its unit, such as 5m, or off."
  }
}

variable "iceberg_version" {
  description = "The Iceberg format, 2 or 3. Empty is 2. Athena cannot read 3, so it is refused with Glue."
  type        = string
  default     = ""

  validation {
    condition     = contains(["", "2", "3"], var.iceberg_version)
    error_message = "It must be 2 or 3."
  }

  validation {
    condition     = var.iceberg_version != "3" || var.catalog != "" || var.catalog_updates == "never"
    error_message = "Athena cannot read Iceberg 3. It needs catalog, or catalog_updates set to never."
  }
}

variable "catalog" {
  description = "An Iceberg REST catalog or S3 Tables, in place of Glue. With a configuration file it only decides what the roles may do."
  type        = string
  default     = ""

  validation {
    condition     = can(regex("^(https://[^\\s/@?]+([/?]\\S*)?|s3tables://arn:[a-z-]+:s3tables:[a-z0-9-]+:[0-9]{12}:bucket/[a-z0-9-]+(\\?\\S+)?)?$", var.catalog))
    error_message = "Write it as https://HOST/PATH?warehouse=NAME&namespace=NAME or s3tables://BUCKET-ARN?namespace=NAME."
  }

  validation {
    condition     = var.catalog == "" || (nonsensitive(var.target == "") && var.glue_database == "" && var.catalog_updates == "always")
    error_message = "It takes the place of Glue for a lake. Leave target, glue_database and catalog_updates at their defaults."
  }
}

variable "catalog_token_secret_arn" {
  description = "A secret that holds the catalog's bearer token. With a configuration file it is only made readable, and may end in *."
  type        = string
  default     = ""

  validation {
    condition     = can(regex("^(arn:[a-z-]+:secretsmanager:\\S+)?$", var.catalog_token_secret_arn))
    error_message = "Give the ARN of a secret, not its value."
  }

  validation {
    condition     = var.catalog_token_secret_arn == "" || var.catalog != "" || var.config != ""
    error_message = "It needs catalog or config."
  }

  validation {
    condition     = var.catalog_token_secret_arn == "" || var.catalog_credential_secret_arn == ""
    error_message = "Give catalog_token_secret_arn or catalog_credential_secret_arn, not both."
  }
}

variable "catalog_credential_secret_arn" {
  description = "A secret that holds the catalog's client_id:client_secret. With a configuration file it is only made readable, and may end in *."
  type        = string
  default     = ""

  validation {
    condition     = can(regex("^(arn:[a-z-]+:secretsmanager:\\S+)?$", var.catalog_credential_secret_arn))
    error_message = "Give the ARN of a secret, not its value."
  }

  validation {
    condition     = var.catalog_credential_secret_arn == "" || var.catalog != "" || var.config != ""
    error_message = "It needs catalog or config."
  }
}

variable "warehouse_bucket_arn" {
  description = "The bucket of a REST catalog that vends no storage credentials."
  type        = string
  default     = ""

  validation {
    condition     = can(regex("^(arn:[a-z-]+:s3:::[a-z0-9.-]+)?$", var.warehouse_bucket_arn))
    error_message = "Write it as arn:aws:s3:::BUCKET."
  }

  validation {
    condition     = var.warehouse_bucket_arn == "" || var.catalog != "" || var.config != ""
    error_message = "It needs catalog or config."
  }
}

variable "catalog_policy_arn" {
  description = "A further managed policy for all that call the catalog, such as one for a REST catalog that takes SigV4."
  type        = string
  default     = ""

  validation {
    condition     = var.catalog_policy_arn == "" || var.catalog != "" || var.config != ""
    error_message = "It needs catalog or config."
  }
}
