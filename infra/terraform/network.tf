# Gateway endpoints are free, and spare the lake's traffic a NAT gateway.
resource "aws_vpc_endpoint" "gateway" {
  for_each          = toset(length(var.route_table_ids) > 0 ? ["s3", "dynamodb"] : [])
  service_name      = "com.amazonaws.${local.region}.${each.key}"
  vpc_endpoint_type = "Gateway"
  vpc_id            = var.vpc_id
  route_table_ids   = var.route_table_ids
}
