variable "name" {
  description = "Starts the name of every resource, as the stack's name does in SAM."
  type        = string
  default     = "tidegate"

  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{0,23}$", var.name))
    error_message = "Use up to 24 lower-case letters, digits and hyphens."
  }
}

variable "zips" {
  description = "The folder that holds drain/, compact/ and status/, each with a bootstrap.zip. Empty is target/lambda."
  type        = string
  default     = ""
}

# What to capture

variable "source_url" {
  description = "A Postgres or MongoDB URL. A password in it is readable in the function's configuration."
  type        = string
  default     = ""
  sensitive   = true

  validation {
    condition     = var.source_url != "" || var.source_secret_arn != "" || var.config != ""
    error_message = "Give source_url, source_secret_arn or config."
  }
}

variable "source_secret_arn" {
  description = "A secret that holds the source, or the login for its URL. With a configuration file it is only made readable, and may end in *."
  type        = string
  default     = ""
}

variable "source_ca" {
  description = "The authorities to verify the source against, as s3://bucket/key."
  type        = string
  default     = ""

  validation {
    condition     = can(regex("^(s3://[^/*]+/[^*]+)?$", var.source_ca))
    error_message = "Write it as s3://bucket/key."
  }
}

variable "database_user_arn" {
  description = "For auth=rds-iam: arn:aws:rds-db:REGION:ACCOUNT:dbuser:RESOURCE-ID/USER."
  type        = string
  default     = ""
}

variable "tables" {
  description = "Comma-separated names or globs. Empty captures all."
  type        = string
  default     = ""
}

variable "pipelines" {
  description = "The pipelines' ids, each unique in the account and region. More than one needs a configuration file."
  type        = list(string)
  default     = ["tidegate"]

  validation {
    condition     = length(var.pipelines) > 0 && alltrue([for id in var.pipelines : can(regex("^[A-Za-z0-9_.-]{1,54}$", id))])
    error_message = "Give at least one id, of up to 54 letters, digits, dots, _ and -."
  }

  validation {
    condition     = length(var.pipelines) < 2 || var.config != ""
    error_message = "More than one pipeline needs config."
  }
}

variable "config" {
  description = "A configuration file, as s3://bucket/key; {id} stands for the pipeline. It then names the lake and the catalog."
  type        = string
  default     = ""

  validation {
    condition     = can(regex("^(s3://[^/]+/.+)?$", var.config))
    error_message = "Write it as s3://bucket/key."
  }
}

variable "options" {
  description = "Any options, as one line of YAML in braces. They replace what other parameters set."
  type        = string
  default     = ""
  sensitive   = true

  validation {
    condition     = can(regex("^([{].*[}])?$", var.options))
    error_message = "Write it in braces, as jsonencode does."
  }
}

# Where it goes

variable "target" {
  description = "kafka://... or nats://..., in place of the lake, its catalog and its compaction."
  type        = string
  default     = ""
  sensitive   = true

  validation {
    condition     = can(regex("^((kafka|nats)://.+)?$", var.target))
    error_message = "It must start with kafka:// or nats://."
  }
}

variable "bucket" {
  description = "An existing bucket. Empty creates one."
  type        = string
  default     = ""
}

variable "prefix" {
  description = "The lake's folder in the bucket."
  type        = string
  default     = "lake"

  validation {
    condition     = can(regex("^[^/*]+(/[^/*]+)*$", var.prefix))
    error_message = "It must not be empty, hold a *, or start or end with a slash."
  }
}

variable "checkpoint_table" {
  description = "An existing checkpoint table. Empty creates one."
  type        = string
  default     = ""
}

variable "glue_database" {
  description = "An existing Glue database. Empty creates one."
  type        = string
  default     = ""

  validation {
    condition     = can(regex("^[a-z0-9_-]*$", var.glue_database))
    error_message = "Glue's names are lower-case."
  }
}

variable "catalog_updates" {
  description = "When Glue is updated. With compaction, only the function outside the VPC calls it."
  type        = string
  default     = "always"

  validation {
    condition     = contains(["always", "compaction", "never"], var.catalog_updates)
    error_message = "It must be always, compaction or never."
  }
}

variable "keep_replaced" {
  description = "How long replaced files and Iceberg snapshots stay. Empty is 24h."
  type        = string
  default     = ""
}

variable "keep_changes" {
  description = "How long folded changes stay, or forever. Empty is 7d."
  type        = string
  default     = ""
}

variable "audit" {
  description = "The time in which the whole lake is compared with the source once, such as 7d. Empty is off."
  type        = string
  default     = ""
}

variable "repair" {
  description = "Whether rows that the audit finds to differ are read again. False leaves it to the configuration file."
  type        = bool
  default     = false
}

variable "keep_deleted" {
  description = "How long deleted rows stay. Empty is 30d."
  type        = string
  default     = ""
}

# When it runs

variable "schedules_enabled" {
  description = "Whether the schedules fire."
  type        = bool
  default     = true
}

variable "drain_schedule" {
  description = "When a window starts."
  type        = string
  default     = "rate(1 minute)"
}

variable "window" {
  description = "How long a window may last."
  type        = string
  default     = "55s"
}

variable "worker_schedule" {
  description = "When the worker looks whether a window has been killed, or was too short for its work."
  type        = string
  default     = "rate(5 minutes)"
}

variable "compact_schedule" {
  description = "When the lake is compacted."
  type        = string
  default     = "rate(2 hours)"
}

variable "scale_out_schedule" {
  description = "When the state machine starts. Empty is only by hand."
  type        = string
  default     = ""
}

variable "scale_out_concurrency" {
  description = "How many workers one execution runs at once."
  type        = number
  default     = 8

  validation {
    condition     = var.scale_out_concurrency >= 1 && var.scale_out_concurrency <= 500
    error_message = "It must be from 1 to 500."
  }
}

variable "teardown_on_delete" {
  description = "Whether removing the deployment, or a pipeline from it, drops that pipeline's slot."
  type        = bool
  default     = false
}

# The functions

variable "architecture" {
  description = "What the zips were built for."
  type        = string
  default     = "arm64"

  validation {
    condition     = contains(["arm64", "x86_64"], var.architecture)
    error_message = "It must be arm64 or x86_64."
  }
}

variable "drain_memory" {
  description = "Megabytes for a window."
  type        = number
  default     = 512

  validation {
    condition     = var.drain_memory >= 128 && var.drain_memory <= 10240
    error_message = "It must be from 128 to 10240."
  }
}

variable "worker_memory" {
  description = "Megabytes for what a window cannot get through, and for the state machine."
  type        = number
  default     = 2048

  validation {
    condition     = var.worker_memory >= 256 && var.worker_memory <= 10240
    error_message = "It must be from 256 to 10240."
  }
}

variable "compact_memory" {
  description = "Megabytes for compaction."
  type        = number
  default     = 1024

  validation {
    condition     = var.compact_memory >= 256 && var.compact_memory <= 10240
    error_message = "It must be from 256 to 10240."
  }
}

variable "log_retention_days" {
  description = "How long logs are kept."
  type        = number
  default     = 14
}

variable "kms_key_arn" {
  description = "A key of your own that encrypts an existing bucket, table or secret and, when hardened, all that is created."
  type        = string
  default     = ""
}

variable "drain_policy_arn" {
  description = "A further managed policy for windows and workers, such as one for MSK."
  type        = string
  default     = ""
}

# The network

variable "subnet_ids" {
  description = "Subnets from which the database is reached. Empty runs outside any VPC."
  type        = list(string)
  default     = []
}

variable "security_group_ids" {
  description = "Security groups, needed with subnets."
  type        = list(string)
  default     = []

  validation {
    condition     = (length(var.security_group_ids) > 0) == (length(var.subnet_ids) > 0)
    error_message = "Subnets and security groups go together."
  }
}

variable "vpc_id" {
  description = "The subnets' VPC, needed for endpoints and for hardening."
  type        = string
  default     = ""
}

variable "route_table_ids" {
  description = "Route tables to give gateway endpoints for S3 and DynamoDB. Empty creates none."
  type        = list(string)
  default     = []

  validation {
    condition     = length(var.route_table_ids) == 0 || var.vpc_id != ""
    error_message = "Route tables need vpc_id."
  }
}

variable "secrets_endpoint" {
  description = "Whether to create an interface endpoint for Secrets Manager in the subnets. It is billed by the hour."
  type        = bool
  default     = false

  validation {
    condition     = !var.secrets_endpoint || (var.vpc_id != "" && length(var.subnet_ids) > 0)
    error_message = "It needs vpc_id and subnet_ids."
  }
}

# Monitoring

variable "monitoring" {
  description = "Metrics, alarms, their topic and the dashboard."
  type        = bool
  default     = true
}

variable "alarm_email" {
  description = "An address to subscribe to the alarms."
  type        = string
  default     = ""
}

variable "max_lag_seconds" {
  description = "The lag above which to alarm."
  type        = number
  default     = 900
}

variable "max_retained_wal_bytes" {
  description = "The WAL kept for the slot above which to alarm."
  type        = number
  default     = 5000000000
}

variable "min_oplog_seconds" {
  description = "The oplog left below which to alarm."
  type        = number
  default     = 3600
}

variable "max_silence_seconds" {
  description = "The time without a window after which to alarm: a multiple of 60."
  type        = number
  default     = 900

  validation {
    condition     = var.max_silence_seconds >= 60 && var.max_silence_seconds <= 86400
    error_message = "It must be from 60 to 86400."
  }
}
