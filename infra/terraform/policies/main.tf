# Writes roles' policies. It creates nothing.

variable "account" {
  description = "The account's id."
  type        = string
}

variable "statements" {
  description = "By role, what it is allowed. A statement with `when` is left out unless that is true."
  type        = any
}

variable "in_vpc" {
  description = "The roles of functions that run in a VPC."
  type        = list(string)
}

variable "confined" {
  description = "The roles that may reach data only through the endpoints of vpc_id."
  type        = list(string)
}

variable "vpc_id" {
  description = "The VPC of the confined roles."
  type        = string
}

locals {
  network_interfaces = {
    Action = [
      "ec2:CreateNetworkInterface",
      "ec2:DeleteNetworkInterface",
      "ec2:DescribeNetworkInterfaces",
      "ec2:DescribeSubnets",
      "ec2:AssignPrivateIpAddresses",
      "ec2:UnassignPrivateIpAddresses",
    ]
    Resource = "*"
  }

  # Only a request through an endpoint names its VPC.
  confinement = {
    Effect    = "Deny"
    Action    = ["s3:*", "s3tables:*", "dynamodb:*", "glue:*", "lakeformation:*", "secretsmanager:*"]
    Resource  = "*"
    Condition = { StringNotEquals = { "aws:SourceVpc" = var.vpc_id }, BoolIfExists = { "aws:ViaAWSService" = "false" } }
  }
}

output "documents" {
  description = "By role, its policy."
  value = {
    for role, statements in var.statements : role => jsonencode({
      Version = "2012-10-17"
      Statement = [
        for statement in concat(statements, [
          merge(local.network_interfaces, { when = contains(var.in_vpc, role) }),
          merge(local.confinement, { when = contains(var.confined, role) }),
        ]) :
        merge({ Effect = "Allow" }, { for key, value in statement : key => value if key != "when" })
        if try(statement.when, true)
      ]
    })
  }
}

output "trust" {
  description = "By service, the policy that lets it take a role."
  value = {
    for service in ["firehose", "lambda", "pipes", "scheduler", "states"] : service => jsonencode({
      Version = "2012-10-17"
      Statement = [merge(
        { Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "${service}.amazonaws.com" } },
        service == "lambda" ? {} : { Condition = { StringEquals = { "aws:SourceAccount" = var.account } } },
      )]
    })
  }
}
