AWSTemplateFormatVersion: "2010-09-09"
Transform: [AWS::LanguageExtensions, AWS::Serverless-2016-10-31]
Description: >-
  tidegate: change data capture with no server to run. The stack's name starts the name of every resource, so give it up
  to 24 lower-case letters, digits and hyphens.

# cfn-lint tries empty defaults in the branches for which the rules require a value.
Metadata: {cfn-lint: {config: {ignore_checks: [W1030]}}}

# The SAM CLI cuts a value at its first space, and says nothing. So the patterns refuse what a cut would leave.
Parameters:
  # What to capture
  SourceUrl:
    Type: String
    Default: ""
    Description: A Postgres or MongoDB URL. A password in it is readable in the function's configuration.
    NoEcho: true
  SourceSecretArn:
    Type: String
    Default: ""
    Description: A secret that holds the source, or the login for its URL. With a configuration file it is only made readable, and may end in *.
  SourceCa:
    Type: String
    Default: ""
    Description: The authorities to verify the source against, as s3://bucket/key.
    AllowedPattern: "(s3://[^/*]+/[^*]+)?"
  DatabaseUserArn:
    Type: String
    Default: ""
    Description: "For auth=rds-iam: arn:aws:rds-db:REGION:ACCOUNT:dbuser:RESOURCE-ID/USER."
  Tables:
    Type: String
    Default: ""
    Description: Comma-separated names or globs. Empty captures all.
    AllowedPattern: "(.*[^,])?"
    ConstraintDescription: must not end with a comma. Write it with no spaces, at which the SAM CLI cuts a value.
  Pipelines:
    Type: CommaDelimitedList
    Default: tidegate
    Description: The pipelines' ids, each unique in the account and region. More than one needs a configuration file.
    AllowedPattern: "[A-Za-z0-9_.-]{1,54}"
  Config:
    Type: String
    Default: ""
    Description: A configuration file, as s3://bucket/key; {id} stands for the pipeline. It then names the lake and the catalog.
    AllowedPattern: "(s3://[^/]+/.+)?"
  Options:
    Type: String
    Default: ""
    Description: Any options, as one line of YAML in braces. They replace what other parameters set.
    NoEcho: true
    AllowedPattern: '(\{.*\})?'
    ConstraintDescription: "must be in braces, such as {linger: 10s}. For the SAM CLI, put it in double quotes within single ones."

  # What stays in the database
  Columns:
    Type: String
    Default: ""
    Description: "Column rules, such as [public.users.ssn=exclude,public.users.email=hash]."
    # A value that still holds a space has not been cut.
    AllowedPattern: '(\[.*\]|[^\[].* .*)?'
    ConstraintDescription: "must be in brackets, as [RULE,RULE] with no spaces, so that a list that was cut short cannot be deployed."
  HashKeySecretArn:
    Type: String
    Default: ""
    Description: A secret that holds the key of hash rules. With a configuration file it is only made readable, and may end in *.
  RequiredTags:
    Type: String
    Default: ""
    Description: Comma-separated tags that every table should have.
    AllowedPattern: "(.*[^,])?"
    ConstraintDescription: must not end with a comma. Write it with no spaces, at which the SAM CLI cuts a value.
  Strict:
    Type: String
    Default: "false"
    Description: Whether to hold back a table that lacks a required tag. False leaves it to the configuration file.
    AllowedValues: ["true", "false"]
  RegistryTable:
    Type: String
    Default: ""
    Description: The access registry's table, from which tags are read.

  # Where it goes
  Target:
    Type: String
    Default: ""
    Description: kafka://... or nats://..., in place of the lake, its catalog and its compaction.
    NoEcho: true
    AllowedPattern: "((kafka|nats)://.+)?"
  Bucket:
    Type: String
    Default: ""
    Description: An existing bucket. Empty creates one.
  Prefix:
    Type: String
    Default: lake
    Description: The lake's folder in the bucket.
    AllowedPattern: "[^/*]+(/[^/*]+)*"
  CheckpointTable:
    Type: String
    Default: ""
    Description: An existing checkpoint table. Empty creates one.
  GlueDatabase:
    Type: String
    Default: ""
    Description: An existing Glue database. Empty creates one.
    AllowedPattern: "[a-z0-9_-]*"
  CatalogUpdates:
    Type: String
    Default: always
    Description: When Glue is updated. With compaction, only the function outside the VPC calls it.
    AllowedValues: [always, compaction, never]
  KeepReplaced:
    Type: String
    Default: ""
    Description: How long replaced files and Iceberg snapshots stay. Empty is 24h.
  KeepChanges:
    Type: String
    Default: ""
    Description: How long folded changes stay, or forever. Empty is 7d.
  KeepDeleted:
    Type: String
    Default: ""
    Description: How long deleted rows stay. Empty is 30d.
  Audit:
    Type: String
    Default: ""
    Description: The time in which the whole lake is compared with the source once, such as 7d. Empty is off.
  Repair:
    Type: String
    Default: "false"
    Description: Whether rows that the audit finds to differ are read again. False leaves it to the configuration file.
    AllowedValues: ["true", "false"]

  # The Iceberg tables of current rows
  Freshness:
    Type: String
    Default: 5m
    Description: How far the Iceberg tables may trail, or off. Empty leaves it to the configuration file. Off when only compaction updates Glue.
    AllowedPattern: '(off|[0-9]\S*[a-z])?'
    ConstraintDescription: must be a duration with its unit, such as 5m, or off.
  IcebergVersion:
    Type: String
    Default: ""
    Description: The Iceberg format, 2 or 3. Empty is 2. Athena cannot read 3, so it is refused with Glue.
    AllowedValues: ["", "2", "3"]
  Catalog:
    Type: String
    Default: ""
    Description: An Iceberg REST catalog or S3 Tables, in place of Glue. With a configuration file it only decides what the roles may do.
    AllowedPattern: '(https://[^\s/@?]+([/?]\S*)?|s3tables://arn:[a-z-]+:s3tables:[a-z0-9-]+:[0-9]{12}:bucket/[a-z0-9-]+(\?\S+)?)?'
    ConstraintDescription: must be https://HOST/PATH?warehouse=NAME&namespace=NAME or s3tables://BUCKET-ARN?namespace=NAME.
  CatalogTokenSecretArn:
    Type: String
    Default: ""
    Description: A secret that holds the catalog's bearer token. With a configuration file it is only made readable, and may end in *.
    AllowedPattern: '(arn:[a-z-]+:secretsmanager:\S+)?'
    ConstraintDescription: must be the ARN of a secret, not its value.
  CatalogCredentialSecretArn:
    Type: String
    Default: ""
    Description: A secret that holds the catalog's client_id:client_secret. With a configuration file it is only made readable, and may end in *.
    AllowedPattern: '(arn:[a-z-]+:secretsmanager:\S+)?'
    ConstraintDescription: must be the ARN of a secret, not its value.
  WarehouseBucketArn:
    Type: String
    Default: ""
    Description: The bucket of a REST catalog that vends no storage credentials.
    AllowedPattern: '(arn:[a-z-]+:s3:::[a-z0-9.-]+)?'
    ConstraintDescription: must be arn:aws:s3:::BUCKET.
  CatalogPolicyArn:
    Type: String
    Default: ""
    Description: A further managed policy for all that call the catalog, such as one for a REST catalog that takes SigV4.

  # When it runs
  SchedulesEnabled:
    Type: String
    Default: "true"
    Description: Whether the schedules fire.
    AllowedValues: ["true", "false"]
  DrainSchedule:
    Type: String
    Default: rate(1 minute)
    Description: When a window starts.
    AllowedPattern: '(rate|cron|at)\(.+\)'
    ConstraintDescription: must be rate(...) or cron(...). For the SAM CLI, put it in double quotes within single ones.
  Window:
    Type: String
    Default: 55s
    Description: How long a window may last.
  WorkerSchedule:
    Type: String
    Default: rate(5 minutes)
    Description: When the worker looks whether a window has been killed, or was too short for its work.
    AllowedPattern: '(rate|cron|at)\(.+\)'
    ConstraintDescription: must be rate(...) or cron(...). For the SAM CLI, put it in double quotes within single ones.
  CompactSchedule:
    Type: String
    Default: rate(2 hours)
    Description: When the lake is compacted.
    AllowedPattern: '(rate|cron|at)\(.+\)'
    ConstraintDescription: must be rate(...) or cron(...). For the SAM CLI, put it in double quotes within single ones.
  ScaleOutSchedule:
    Type: String
    Default: ""
    Description: When the state machine starts. Empty is only by hand.
    AllowedPattern: '((rate|cron|at)\(.+\))?'
    ConstraintDescription: must be rate(...) or cron(...). For the SAM CLI, put it in double quotes within single ones.
  ScaleOutConcurrency:
    Type: Number
    Default: 8
    Description: How many workers one execution runs at once.
    MinValue: 1
    MaxValue: 500
  TeardownOnDelete:
    Type: String
    Default: "false"
    Description: Whether removing the deployment, or a pipeline from it, drops that pipeline's slot.
    AllowedValues: ["true", "false"]

  # The functions
  Architecture:
    Type: String
    Default: arm64
    Description: What the zips were built for.
    AllowedValues: [arm64, x86_64]
  DrainMemory:
    Type: Number
    Default: 512
    Description: Megabytes for a window.
    MinValue: 128
    MaxValue: 10240
  WorkerMemory:
    Type: Number
    Default: 2048
    Description: Megabytes for what a window cannot get through, and for the state machine.
    MinValue: 256
    MaxValue: 10240
  CompactMemory:
    Type: Number
    Default: 1024
    Description: Megabytes for compaction.
    MinValue: 256
    MaxValue: 10240
  LogRetentionDays:
    Type: Number
    Default: 14
    Description: How long logs are kept.
  KmsKeyArn:
    Type: String
    Default: ""
    Description: A key of your own that encrypts an existing bucket, table or secret and, when hardened, all that is created.
  DrainPolicyArn:
    Type: String
    Default: ""
    Description: A further managed policy for windows and workers, such as one for MSK.

  # The network
  SubnetIds:
    Type: CommaDelimitedList
    Default: ""
    Description: Subnets from which the database is reached. Empty runs outside any VPC.
  SecurityGroupIds:
    Type: CommaDelimitedList
    Default: ""
    Description: Security groups, needed with subnets.
  VpcId:
    Type: String
    Default: ""
    Description: The subnets' VPC, needed for endpoints and for hardening.
  RouteTableIds:
    Type: CommaDelimitedList
    Default: ""
    Description: Route tables to give gateway endpoints for S3 and DynamoDB. Empty creates none.
  SecretsEndpoint:
    Type: String
    Default: "false"
    Description: Whether to create an interface endpoint for Secrets Manager in the subnets. It is billed by the hour.
    AllowedValues: ["true", "false"]
  Hardened:
    Type: String
    Default: "false"
    Description: Encrypt all that is created with the key, and reach data only through the VPC's endpoints.
    AllowedValues: ["true", "false"]

  # Monitoring
  Monitoring:
    Type: String
    Default: "true"
    Description: Metrics, alarms, their topic and the dashboard.
    AllowedValues: ["true", "false"]
  AlarmEmail:
    Type: String
    Default: ""
    Description: An address to subscribe to the alarms.
  MaxLagSeconds:
    Type: Number
    Default: 900
    Description: The lag above which to alarm.
  MaxRetainedWalBytes:
    Type: Number
    Default: 5000000000
    Description: The WAL kept for the slot above which to alarm.
  MinOplogSeconds:
    Type: Number
    Default: 3600
    Description: The oplog left below which to alarm.
  MaxSilenceSeconds:
    Type: Number
    Default: 900
    Description: "The time without a window after which to alarm: a multiple of 60."
    MinValue: 60
    MaxValue: 86400

Rules:
  HasASource:
    RuleCondition: !Equals [!Ref Config, ""]
    Assertions:
      - Assert: !Or [!Not [!Equals [!Ref SourceUrl, ""]], !Not [!Equals [!Ref SourceSecretArn, ""]]]
        AssertDescription: Give SourceUrl, SourceSecretArn or Config.
  ThereIsOneCatalog:
    RuleCondition: !Not [!Equals [!Ref Catalog, ""]]
    Assertions:
      - Assert: !And [!Equals [!Ref Target, ""], !Equals [!Ref GlueDatabase, ""], !Equals [!Ref CatalogUpdates, always]]
        AssertDescription: Catalog takes the place of Glue for a lake. Leave Target, GlueDatabase and CatalogUpdates at their defaults.
  AthenaCanReadWhatIsInGlue:
    RuleCondition: !Equals [!Ref IcebergVersion, "3"]
    Assertions:
      - Assert: !Or [!Not [!Equals [!Ref Catalog, ""]], !Equals [!Ref CatalogUpdates, never]]
        AssertDescription: Athena cannot read Iceberg 3. IcebergVersion=3 needs Catalog, or CatalogUpdates=never.
  CatalogHasOneLogin:
    RuleCondition: !Not [!Equals [!Ref CatalogTokenSecretArn, ""]]
    Assertions:
      - Assert: !Equals [!Ref CatalogCredentialSecretArn, ""]
        AssertDescription: Give CatalogTokenSecretArn or CatalogCredentialSecretArn, not both.
  CatalogAccessHasACatalog:
    RuleCondition: !And [!Equals [!Ref Catalog, ""], !Equals [!Ref Config, ""]]
    Assertions:
      - Assert: !And
          - !Equals [!Ref CatalogTokenSecretArn, ""]
          - !Equals [!Ref CatalogCredentialSecretArn, ""]
          - !Equals [!Ref WarehouseBucketArn, ""]
          - !Equals [!Ref CatalogPolicyArn, ""]
        AssertDescription: A catalog's secret, WarehouseBucketArn and CatalogPolicyArn need Catalog or Config.
  SubnetsHaveSecurityGroups:
    RuleCondition: !Not [!Contains [!Ref SubnetIds, ""]]
    Assertions:
      - Assert: !Not [!Contains [!Ref SecurityGroupIds, ""]]
        AssertDescription: SubnetIds needs SecurityGroupIds.
  SecurityGroupsHaveSubnets:
    RuleCondition: !Not [!Contains [!Ref SecurityGroupIds, ""]]
    Assertions:
      - Assert: !Not [!Contains [!Ref SubnetIds, ""]]
        AssertDescription: SecurityGroupIds needs SubnetIds.
  RouteTablesHaveAVpc:
    RuleCondition: !Not [!Contains [!Ref RouteTableIds, ""]]
    Assertions:
      - Assert: !Not [!Equals [!Ref VpcId, ""]]
        AssertDescription: RouteTableIds needs VpcId.
  SecretsEndpointHasANetwork:
    RuleCondition: !Equals [!Ref SecretsEndpoint, "true"]
    Assertions:
      - Assert: !And [!Not [!Equals [!Ref VpcId, ""]], !Not [!Contains [!Ref SubnetIds, ""]]]
        AssertDescription: SecretsEndpoint needs VpcId and SubnetIds.
  HardeningHasWhatItNeeds:
    RuleCondition: !Equals [!Ref Hardened, "true"]
    Assertions:
      - Assert: !And
          - !Not [!Equals [!Ref KmsKeyArn, ""]]
          - !Not [!Equals [!Ref VpcId, ""]]
          - !Not [!Contains [!Ref SubnetIds, ""]]
          - !Not [!Contains [!Ref SecurityGroupIds, ""]]
        AssertDescription: Hardened needs KmsKeyArn, VpcId, SubnetIds and SecurityGroupIds.

Conditions:
  HasConfig: !Not [!Equals [!Ref Config, ""]]
  HasSecret: !Not [!Equals [!Ref SourceSecretArn, ""]]
  HasSourceCa: !Not [!Equals [!Ref SourceCa, ""]]
  HasOnePipeline: !Equals [!Join ["", !Ref Pipelines], !Select [0, !Ref Pipelines]]
  LacksConfig: !And [!Not [!Condition HasOnePipeline], !Not [!Condition HasConfig]]
  HasHashKey: !Not [!Equals [!Ref HashKeySecretArn, ""]]
  HasRegistry: !Not [!Equals [!Ref RegistryTable, ""]]
  HasDatabaseUser: !Not [!Equals [!Ref DatabaseUserArn, ""]]
  HasKey: !Not [!Equals [!Ref KmsKeyArn, ""]]
  HasDrainPolicy: !Not [!Equals [!Ref DrainPolicyArn, ""]]
  HasLake: !Equals [!Ref Target, ""]
  HasCatalog: !And [!Condition HasLake, !Not [!Equals [!Ref CatalogUpdates, never]]]
  HasGlue: !And [!Condition HasCatalog, !Equals [!Ref Catalog, ""]]
  HasGluePerPipeline: !And [!Condition HasGlue, !Condition HasConfig]
  HasS3Tables: !Equals [!Select [0, !Split [":", !Ref Catalog]], s3tables]
  HasCatalogToken: !Not [!Equals [!Ref CatalogTokenSecretArn, ""]]
  HasCatalogCredential: !Not [!Equals [!Ref CatalogCredentialSecretArn, ""]]
  HasWarehouse: !Not [!Equals [!Ref WarehouseBucketArn, ""]]
  HasCatalogPolicy: !And [!Condition HasLake, !Not [!Equals [!Ref CatalogPolicyArn, ""]]]
  # A variable beats the file, so with a file these are left unset.
  SetsSecret: !And [!Condition HasSecret, !Not [!Condition HasConfig]]
  SetsHashKey: !And [!Condition HasHashKey, !Not [!Condition HasConfig]]
  SetsLake: !And [!Condition HasLake, !Not [!Condition HasConfig]]
  SetsCatalog: !And [!Condition HasCatalog, !Not [!Condition HasConfig]]
  SetsDrainCatalog: !And [!Condition SetsCatalog, !Equals [!Ref CatalogUpdates, always]]
  SetsCatalogToken: !And [!Condition HasCatalogToken, !Not [!Condition HasConfig]]
  SetsCatalogCredential: !And [!Condition HasCatalogCredential, !Not [!Condition HasConfig]]
  # The catalog decides where an Iceberg table is, so functions that differ in it would keep two.
  OnlyCompactHasCatalog: !And [!Condition SetsCatalog, !Not [!Condition SetsDrainCatalog]]
  CreatesBucket: !And [!Condition HasLake, !Equals [!Ref Bucket, ""]]
  CreatesTable: !Equals [!Ref CheckpointTable, ""]
  CreatesDatabase: !And [!Condition HasGlue, !Equals [!Ref GlueDatabase, ""]]
  IsEnabled: !And [!Equals [!Ref SchedulesEnabled, "true"], !Not [!Condition LacksConfig]]
  SchedulesScaleOut: !Not [!Equals [!Ref ScaleOutSchedule, ""]]
  IsInVpc: !Not [!Equals [!Join ["", !Ref SubnetIds], ""]]
  CreatesEndpoints: !Not [!Equals [!Join ["", !Ref RouteTableIds], ""]]
  CreatesSecretsEndpoint: !Equals [!Ref SecretsEndpoint, "true"]
  TearsDown: !Equals [!Ref TeardownOnDelete, "true"]
  IsStrict: !Equals [!Ref Strict, "true"]
  Repairs: !Equals [!Ref Repair, "true"]
  IsHardened: !Equals [!Ref Hardened, "true"]
  HardensNetwork: !And [!Condition IsHardened, !Condition IsInVpc]
  # A function's URL cannot be private.
  HasStatusPage: !Not [!Condition IsHardened]
  IsMonitored: !Equals [!Ref Monitoring, "true"]
  MonitorsCompaction: !And [!Condition IsMonitored, !Condition HasLake]
  SendsEmail: !And [!Condition IsMonitored, !Not [!Equals [!Ref AlarmEmail, ""]]]

Globals:
  Function:
    Runtime: provided.al2023
    Handler: bootstrap

Resources:
  # A rule cannot count a list. Nothing ever signals this, so the stack fails with its name.
  MoreThanOnePipelineNeedsConfig:
    Type: AWS::CloudFormation::WaitCondition
    Condition: LacksConfig
    CreationPolicy: {ResourceSignal: {Timeout: PT1S}}

  # Storage, which outlives the stack. RetainExceptOnCreate is reported to fail under AWS::LanguageExtensions.
  # Unless hardened, its encryption uses AWS's own keys, which cost nothing.

  LakeBucket:
    Type: AWS::S3::Bucket
    Condition: CreatesBucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BucketName: !Sub ${AWS::StackName}-${AWS::AccountId}-${AWS::Region}
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - !If
            - IsHardened
            - {ServerSideEncryptionByDefault: {SSEAlgorithm: "aws:kms", KMSMasterKeyID: !Ref KmsKeyArn}, BucketKeyEnabled: true}
            - {ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true

  LakeBucketPolicy:
    Type: AWS::S3::BucketPolicy
    Condition: CreatesBucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      Bucket: !Ref LakeBucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource:
              - !Sub arn:${AWS::Partition}:s3:::${LakeBucket}
              - !Sub arn:${AWS::Partition}:s3:::${LakeBucket}/*
            Condition: {Bool: {aws:SecureTransport: "false"}}

  Checkpoints:
    Type: AWS::DynamoDB::Table
    Condition: CreatesTable
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      TableName: !Ref AWS::StackName
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions: [{AttributeName: pipeline, AttributeType: S}, {AttributeName: item, AttributeType: S}]
      KeySchema: [{AttributeName: pipeline, KeyType: HASH}, {AttributeName: item, KeyType: RANGE}]
      SSESpecification: !If [IsHardened, {SSEEnabled: true, SSEType: KMS, KMSMasterKeyId: !Ref KmsKeyArn}, !Ref AWS::NoValue]

  Database:
    Type: AWS::Glue::Database
    Condition: CreatesDatabase
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      CatalogId: !Ref AWS::AccountId
      DatabaseInput:
        Name: !Join [_, !Split ["-", !Ref AWS::StackName]]

  # Functions

  Drain:
    Type: AWS::Serverless::Function
    Properties:
      FunctionName: !Sub ${AWS::StackName}-drain
      CodeUri: ../target/lambda/drain/bootstrap.zip
      Architectures: [!Ref Architecture]
      MemorySize: !Ref DrainMemory
      Timeout: 900
      Role: !GetAtt DrainRole.Arn
      KmsKeyArn: !If [IsHardened, !Ref KmsKeyArn, !Ref AWS::NoValue]
      LoggingConfig: {LogGroup: !Ref DrainLogs}
      VpcConfig: !If [IsInVpc, {SubnetIds: !Ref SubnetIds, SecurityGroupIds: !Ref SecurityGroupIds}, !Ref AWS::NoValue]
      Environment:
        Variables:
          TIDEGATE_ID: !Select [0, !Ref Pipelines]
          TIDEGATE_CONFIG: !Ref Config
          TIDEGATE_OPTIONS: !Ref Options
          TIDEGATE_SOURCE: !Ref SourceUrl
          TIDEGATE_SOURCE_SECRET: !If [SetsSecret, !Sub "secretsmanager://${SourceSecretArn}", ""]
          TIDEGATE_SOURCE_CA: !Ref SourceCa
          TIDEGATE_TABLES: !Ref Tables
          TIDEGATE_COLUMNS: !Ref Columns
          TIDEGATE_HASH_KEY: !If [SetsHashKey, !Sub "secretsmanager://${HashKeySecretArn}", ""]
          TIDEGATE_REQUIRED_TAGS: !Ref RequiredTags
          TIDEGATE_STRICT: !If [IsStrict, "true", ""]
          TIDEGATE_AUDIT: !Ref Audit
          TIDEGATE_REPAIR: !If [Repairs, "true", ""]
          TIDEGATE_REGISTRY: !If [HasRegistry, !Sub "dynamodb://${RegistryTable}", ""]
          TIDEGATE_TARGET: !If [SetsLake, !Sub ["s3://${Name}/${Prefix}", Name: !If [CreatesBucket, !Ref LakeBucket, !Ref Bucket]], !Ref Target]
          TIDEGATE_CATALOG: !If
            - SetsDrainCatalog
            - !If [HasGlue, !Sub ["glue://${Name}", Name: !If [CreatesDatabase, !Ref Database, !Ref GlueDatabase]], !Ref Catalog]
            - ""
          TIDEGATE_CATALOG_TOKEN: !If [SetsCatalogToken, !Sub "secretsmanager://${CatalogTokenSecretArn}", ""]
          TIDEGATE_CATALOG_CREDENTIAL: !If [SetsCatalogCredential, !Sub "secretsmanager://${CatalogCredentialSecretArn}", ""]
          TIDEGATE_FRESHNESS: !If [OnlyCompactHasCatalog, "off", !If [HasLake, !Ref Freshness, ""]]
          TIDEGATE_ICEBERG_VERSION: !If [HasLake, !Ref IcebergVersion, ""]
          TIDEGATE_CHECKPOINT: !Sub ["dynamodb://${Name}", Name: !If [CreatesTable, !Ref Checkpoints, !Ref CheckpointTable]]
          TIDEGATE_KEEP_REPLACED: !Ref KeepReplaced
          TIDEGATE_KEEP_CHANGES: !Ref KeepChanges
          TIDEGATE_KEEP_DELETED: !Ref KeepDeleted
          TIDEGATE_METRICS: !Ref Monitoring
          TIDEGATE_TEARDOWN_ON_DELETE: !Ref TeardownOnDelete

  # The same code, apart so that an idle window does not pay for a worker's memory.
  Worker:
    Type: AWS::Serverless::Function
    Properties:
      FunctionName: !Sub ${AWS::StackName}-worker
      CodeUri: ../target/lambda/drain/bootstrap.zip
      Architectures: [!Ref Architecture]
      MemorySize: !Ref WorkerMemory
      # For verify, which keeps a hash of each value on disk.
      EphemeralStorage: {Size: 10240}
      Timeout: 900
      Role: !GetAtt DrainRole.Arn
      KmsKeyArn: !If [IsHardened, !Ref KmsKeyArn, !Ref AWS::NoValue]
      LoggingConfig: {LogGroup: !Ref WorkerLogs}
      VpcConfig: !If [IsInVpc, {SubnetIds: !Ref SubnetIds, SecurityGroupIds: !Ref SecurityGroupIds}, !Ref AWS::NoValue]
      Environment:
        Variables:
          TIDEGATE_ID: !Select [0, !Ref Pipelines]
          TIDEGATE_CONFIG: !Ref Config
          TIDEGATE_OPTIONS: !Ref Options
          TIDEGATE_SOURCE: !Ref SourceUrl
          TIDEGATE_SOURCE_SECRET: !If [SetsSecret, !Sub "secretsmanager://${SourceSecretArn}", ""]
          TIDEGATE_SOURCE_CA: !Ref SourceCa
          TIDEGATE_TABLES: !Ref Tables
          TIDEGATE_COLUMNS: !Ref Columns
          TIDEGATE_HASH_KEY: !If [SetsHashKey, !Sub "secretsmanager://${HashKeySecretArn}", ""]
          TIDEGATE_REQUIRED_TAGS: !Ref RequiredTags
          TIDEGATE_STRICT: !If [IsStrict, "true", ""]
          TIDEGATE_AUDIT: !Ref Audit
          TIDEGATE_REPAIR: !If [Repairs, "true", ""]
          TIDEGATE_REGISTRY: !If [HasRegistry, !Sub "dynamodb://${RegistryTable}", ""]
          TIDEGATE_TARGET: !If [SetsLake, !Sub ["s3://${Name}/${Prefix}", Name: !If [CreatesBucket, !Ref LakeBucket, !Ref Bucket]], !Ref Target]
          TIDEGATE_CATALOG: !If
            - SetsDrainCatalog
            - !If [HasGlue, !Sub ["glue://${Name}", Name: !If [CreatesDatabase, !Ref Database, !Ref GlueDatabase]], !Ref Catalog]
            - ""
          TIDEGATE_CATALOG_TOKEN: !If [SetsCatalogToken, !Sub "secretsmanager://${CatalogTokenSecretArn}", ""]
          TIDEGATE_CATALOG_CREDENTIAL: !If [SetsCatalogCredential, !Sub "secretsmanager://${CatalogCredentialSecretArn}", ""]
          TIDEGATE_FRESHNESS: !If [OnlyCompactHasCatalog, "off", !If [HasLake, !Ref Freshness, ""]]
          TIDEGATE_ICEBERG_VERSION: !If [HasLake, !Ref IcebergVersion, ""]
          TIDEGATE_CHECKPOINT: !Sub ["dynamodb://${Name}", Name: !If [CreatesTable, !Ref Checkpoints, !Ref CheckpointTable]]
          TIDEGATE_KEEP_REPLACED: !Ref KeepReplaced
          TIDEGATE_KEEP_CHANGES: !Ref KeepChanges
          TIDEGATE_KEEP_DELETED: !Ref KeepDeleted
          TIDEGATE_METRICS: !Ref Monitoring
          TIDEGATE_TEARDOWN_ON_DELETE: !Ref TeardownOnDelete

  Compact:
    Type: AWS::Serverless::Function
    Condition: HasLake
    Properties:
      FunctionName: !Sub ${AWS::StackName}-compact
      CodeUri: ../target/lambda/compact/bootstrap.zip
      Architectures: [!Ref Architecture]
      MemorySize: !Ref CompactMemory
      Timeout: 900
      Role: !GetAtt CompactRole.Arn
      KmsKeyArn: !If [IsHardened, !Ref KmsKeyArn, !Ref AWS::NoValue]
      LoggingConfig: {LogGroup: !Ref CompactLogs}
      VpcConfig: !If [IsHardened, {SubnetIds: !Ref SubnetIds, SecurityGroupIds: !Ref SecurityGroupIds}, !Ref AWS::NoValue]
      Environment:
        Variables:
          TIDEGATE_ID: !Select [0, !Ref Pipelines]
          TIDEGATE_CONFIG: !Ref Config
          TIDEGATE_OPTIONS: !Ref Options
          TIDEGATE_TARGET: !If [SetsLake, !Sub ["s3://${Name}/${Prefix}", Name: !If [CreatesBucket, !Ref LakeBucket, !Ref Bucket]], ""]
          TIDEGATE_CATALOG: !If
            - SetsCatalog
            - !If [HasGlue, !Sub ["glue://${Name}", Name: !If [CreatesDatabase, !Ref Database, !Ref GlueDatabase]], !Ref Catalog]
            - ""
          TIDEGATE_CATALOG_TOKEN: !If [SetsCatalogToken, !Sub "secretsmanager://${CatalogTokenSecretArn}", ""]
          TIDEGATE_CATALOG_CREDENTIAL: !If [SetsCatalogCredential, !Sub "secretsmanager://${CatalogCredentialSecretArn}", ""]
          TIDEGATE_FRESHNESS: !If [OnlyCompactHasCatalog, "off", !If [HasLake, !Ref Freshness, ""]]
          TIDEGATE_ICEBERG_VERSION: !If [HasLake, !Ref IcebergVersion, ""]
          TIDEGATE_KEEP_REPLACED: !Ref KeepReplaced
          TIDEGATE_KEEP_CHANGES: !Ref KeepChanges
          TIDEGATE_KEEP_DELETED: !Ref KeepDeleted

  Status:
    Type: AWS::Serverless::Function
    Condition: HasStatusPage
    Properties:
      FunctionName: !Sub ${AWS::StackName}-status
      CodeUri: ../target/lambda/status/bootstrap.zip
      Architectures: [!Ref Architecture]
      MemorySize: 128
      Timeout: 30
      Role: !GetAtt StatusRole.Arn
      LoggingConfig: {LogGroup: !Ref StatusLogs}
      Environment:
        Variables:
          TIDEGATE_ID: !Select [0, !Ref Pipelines]
          TIDEGATE_CHECKPOINT: !Sub ["dynamodb://${Name}", Name: !If [CreatesTable, !Ref Checkpoints, !Ref CheckpointTable]]

  StatusPage:
    Type: AWS::Lambda::Url
    Condition: HasStatusPage
    Properties:
      TargetFunctionArn: !GetAtt Status.Arn
      AuthType: AWS_IAM

  DrainLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /aws/lambda/${AWS::StackName}-drain
      RetentionInDays: !Ref LogRetentionDays
      KmsKeyId: !If [IsHardened, !Ref KmsKeyArn, !Ref AWS::NoValue]

  WorkerLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /aws/lambda/${AWS::StackName}-worker
      RetentionInDays: !Ref LogRetentionDays
      KmsKeyId: !If [IsHardened, !Ref KmsKeyArn, !Ref AWS::NoValue]

  CompactLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasLake
    Properties:
      LogGroupName: !Sub /aws/lambda/${AWS::StackName}-compact
      RetentionInDays: !Ref LogRetentionDays
      KmsKeyId: !If [IsHardened, !Ref KmsKeyArn, !Ref AWS::NoValue]

  StatusLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasStatusPage
    Properties:
      LogGroupName: !Sub /aws/lambda/${AWS::StackName}-status
      RetentionInDays: !Ref LogRetentionDays

  FailedInvocations:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-failures
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: !If [IsHardened, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [IsHardened, !Ref KmsKeyArn, !Ref AWS::NoValue]

  # The next scheduled invocation is the retry, so none is repeated or left to pile up.
  DrainFailures:
    Type: AWS::Lambda::EventInvokeConfig
    Properties:
      FunctionName: !Ref Drain
      Qualifier: $LATEST
      MaximumRetryAttempts: 0
      MaximumEventAgeInSeconds: 300
      DestinationConfig: {OnFailure: {Destination: !GetAtt FailedInvocations.Arn}}

  WorkerFailures:
    Type: AWS::Lambda::EventInvokeConfig
    Properties:
      FunctionName: !Ref Worker
      Qualifier: $LATEST
      MaximumRetryAttempts: 0
      MaximumEventAgeInSeconds: 300
      DestinationConfig: {OnFailure: {Destination: !GetAtt FailedInvocations.Arn}}

  CompactFailures:
    Type: AWS::Lambda::EventInvokeConfig
    Condition: HasLake
    Properties:
      FunctionName: !Ref Compact
      Qualifier: $LATEST
      MaximumRetryAttempts: 0
      MaximumEventAgeInSeconds: 300
      DestinationConfig: {OnFailure: {Destination: !GetAtt FailedInvocations.Arn}}

  # Not SAM's own type, which takes no key. The history holds the keys that bound each range.
  ScaleOut:
    Type: AWS::StepFunctions::StateMachine
    Properties:
      StateMachineName: !Sub ${AWS::StackName}-scale-out
      RoleArn: !GetAtt ScaleOutRole.Arn
      EncryptionConfiguration: !If [IsHardened, {Type: CUSTOMER_MANAGED_KMS_KEY, KmsKeyId: !Ref KmsKeyArn}, !Ref AWS::NoValue]
      DefinitionS3Location: scale-out.asl.json
      DefinitionSubstitutions:
        Worker: !GetAtt Worker.Arn
        Pipeline: !Select [0, !Ref Pipelines]
        Concurrency: !Ref ScaleOutConcurrency

  # Roles

  LakeAccess:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasLake
    # cfn-lint tries the empty default of Bucket in the branch that needs it to be set.
    Metadata: {cfn-lint: {config: {ignore_checks: [W1031]}}}
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
            Resource: !Sub ["arn:${AWS::Partition}:s3:::${Name}/${Prefix}/*", Name: !If [CreatesBucket, !Ref LakeBucket, !Ref Bucket]]
          # On the whole bucket: without it a missing object reads as forbidden.
          - Effect: Allow
            Action: s3:ListBucket
            Resource: !Sub ["arn:${AWS::Partition}:s3:::${Name}", Name: !If [CreatesBucket, !Ref LakeBucket, !Ref Bucket]]
          - !If
            - HasGlue
            - Effect: Allow
              Action: [glue:GetTables, glue:GetTable, glue:CreateTable, glue:UpdateTable, glue:DeleteTable]
              Resource:
                - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:catalog
                - !Sub
                  - arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${Name}
                  - Name: !If [CreatesDatabase, !Ref Database, !Ref GlueDatabase]
                - !Sub
                  - arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/${Name}/*
                  - Name: !If [CreatesDatabase, !Ref Database, !Ref GlueDatabase]
            - !Ref AWS::NoValue
          # Pipelines whose tables have the same names need a database each.
          - !If
            - HasGluePerPipeline
            - Effect: Allow
              Action: [glue:CreateDatabase, glue:GetTables, glue:GetTable, glue:CreateTable, glue:UpdateTable, glue:DeleteTable]
              Resource:
                - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:catalog
                - !Sub
                  - arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${Name}__*
                  - Name: !If [CreatesDatabase, !Ref Database, !Ref GlueDatabase]
                - !Sub
                  - arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/${Name}__*/*
                  - Name: !If [CreatesDatabase, !Ref Database, !Ref GlueDatabase]
            - !Ref AWS::NoValue
          - !If
            - HasS3Tables
            - Effect: Allow
              Action: [s3tables:GetTableBucket, s3tables:GetNamespace, s3tables:CreateNamespace, s3tables:CreateTable]
              Resource: !Select [0, !Split ["?", !Join ["", !Split ["s3tables://", !Ref Catalog]]]]
            - !Ref AWS::NoValue
          # A table's ARN holds an id that the service makes up. The two actions on data stand for S3's on its objects.
          - !If
            - HasS3Tables
            - Effect: Allow
              Action:
                - s3tables:GetTableMetadataLocation
                - s3tables:UpdateTableMetadataLocation
                - s3tables:RenameTable
                - s3tables:DeleteTable
                - s3tables:GetTableData
                - s3tables:PutTableData
              Resource: !Sub ["${Arn}/table/*", Arn: !Select [0, !Split ["?", !Join ["", !Split ["s3tables://", !Ref Catalog]]]]]
            - !Ref AWS::NoValue
          - !If
            - HasCatalogToken
            - {Effect: Allow, Action: secretsmanager:GetSecretValue, Resource: !Ref CatalogTokenSecretArn}
            - !Ref AWS::NoValue
          - !If
            - HasCatalogCredential
            - {Effect: Allow, Action: secretsmanager:GetSecretValue, Resource: !Ref CatalogCredentialSecretArn}
            - !Ref AWS::NoValue
          - !If
            - HasWarehouse
            - {Effect: Allow, Action: [s3:GetObject, s3:PutObject, s3:DeleteObject], Resource: !Sub "${WarehouseBucketArn}/*"}
            - !Ref AWS::NoValue
          - !If
            - HasWarehouse
            - {Effect: Allow, Action: s3:ListBucket, Resource: !Ref WarehouseBucketArn}
            - !Ref AWS::NoValue

  CommonAccess:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sqs:SendMessage
            Resource: !GetAtt FailedInvocations.Arn
          - !If
            - HasConfig
            - Effect: Allow
              Action: s3:GetObject
              Resource: !Sub
                - arn:${AWS::Partition}:s3:::${Files}
                - Files: !Join ["*", !Split ["{id}", !Join ["", !Split ["s3://", !Ref Config]]]]
            - !Ref AWS::NoValue
          - !If
            - HasKey
            - {Effect: Allow, Action: [kms:Decrypt, kms:GenerateDataKey], Resource: !Ref KmsKeyArn}
            - !Ref AWS::NoValue

  NetworkAccess:
    Type: AWS::IAM::ManagedPolicy
    Condition: IsInVpc
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - ec2:CreateNetworkInterface
              - ec2:DeleteNetworkInterface
              - ec2:DescribeNetworkInterfaces
              - ec2:DescribeSubnets
              - ec2:AssignPrivateIpAddresses
              - ec2:UnassignPrivateIpAddresses
            Resource: "*"
          # Only a request through an endpoint names its VPC.
          - !If
            - IsHardened
            - Effect: Deny
              Action: ["s3:*", "s3tables:*", "dynamodb:*", "glue:*", "lakeformation:*", "secretsmanager:*"]
              Resource: "*"
              Condition: {StringNotEquals: {aws:SourceVpc: !Ref VpcId}, BoolIfExists: {aws:ViaAWSService: "false"}}
            - !Ref AWS::NoValue

  DrainRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns:
        - !Ref CommonAccess
        - !If [HasLake, !Ref LakeAccess, !Ref AWS::NoValue]
        - !If [IsInVpc, !Ref NetworkAccess, !Ref AWS::NoValue]
        - !If [HasCatalogPolicy, !Ref CatalogPolicyArn, !Ref AWS::NoValue]
        - !If [HasDrainPolicy, !Ref DrainPolicyArn, !Ref AWS::NoValue]
      Policies:
        - PolicyName: drain
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: [!GetAtt DrainLogs.Arn, !GetAtt WorkerLogs.Arn]
              - Effect: Allow
                Action:
                  - dynamodb:GetItem
                  - dynamodb:Query
                  - dynamodb:PutItem
                  - dynamodb:UpdateItem
                  - dynamodb:DeleteItem
                  - dynamodb:ConditionCheckItem
                Resource: !Sub
                  - arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${Name}
                  - Name: !If [CreatesTable, !Ref Checkpoints, !Ref CheckpointTable]
              - !If
                - HasSecret
                - {Effect: Allow, Action: secretsmanager:GetSecretValue, Resource: !Ref SourceSecretArn}
                - !Ref AWS::NoValue
              - !If
                - HasSourceCa
                - Effect: Allow
                  Action: s3:GetObject
                  Resource: !Sub ["arn:${AWS::Partition}:s3:::${File}", File: !Join ["", !Split ["s3://", !Ref SourceCa]]]
                - !Ref AWS::NoValue
              - !If
                - HasHashKey
                - {Effect: Allow, Action: secretsmanager:GetSecretValue, Resource: !Ref HashKeySecretArn}
                - !Ref AWS::NoValue
              - !If
                - HasRegistry
                - Effect: Allow
                  Action: [dynamodb:GetItem, dynamodb:Query, dynamodb:Scan]
                  Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${RegistryTable}
                - !Ref AWS::NoValue
              - !If
                - HasDatabaseUser
                - {Effect: Allow, Action: rds-db:connect, Resource: !Ref DatabaseUserArn}
                - !Ref AWS::NoValue

  CompactRole:
    Type: AWS::IAM::Role
    Condition: HasLake
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns:
        - !Ref CommonAccess
        - !Ref LakeAccess
        - !If [HardensNetwork, !Ref NetworkAccess, !Ref AWS::NoValue]
        - !If [HasCatalogPolicy, !Ref CatalogPolicyArn, !Ref AWS::NoValue]
      Policies:
        - PolicyName: compact
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: [logs:CreateLogStream, logs:PutLogEvents], Resource: !GetAtt CompactLogs.Arn}

  StatusRole:
    Type: AWS::IAM::Role
    Condition: HasStatusPage
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      Policies:
        - PolicyName: status
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: [logs:CreateLogStream, logs:PutLogEvents], Resource: !GetAtt StatusLogs.Arn}
              - Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:Query]
                Resource: !Sub
                  - arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${Name}
                  - Name: !If [CreatesTable, !Ref Checkpoints, !Ref CheckpointTable]
              - !If
                - HasKey
                - Effect: Allow
                  Action: kms:Decrypt
                  Resource: !Ref KmsKeyArn
                  Condition: {StringLike: {kms:ViaService: dynamodb.*}}
                - !Ref AWS::NoValue

  ScaleOutRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal: {Service: states.amazonaws.com}
            Condition: {StringEquals: {aws:SourceAccount: !Ref AWS::AccountId}}
      Policies:
        - PolicyName: scale-out
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: lambda:InvokeFunction, Resource: !GetAtt Worker.Arn}
              # A Distributed Map runs each item as an execution of its own state machine.
              - Effect: Allow
                Action: [states:StartExecution, states:DescribeExecution, states:StopExecution]
                Resource:
                  - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-scale-out
                  - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:execution:${AWS::StackName}-scale-out:*
                  - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:execution:${AWS::StackName}-scale-out/*
              - !If
                - IsHardened
                - {Effect: Allow, Action: [kms:Decrypt, kms:GenerateDataKey], Resource: !Ref KmsKeyArn}
                - !Ref AWS::NoValue

  SchedulerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal: {Service: scheduler.amazonaws.com}
            Condition: {StringEquals: {aws:SourceAccount: !Ref AWS::AccountId}}
      Policies:
        - PolicyName: scheduler
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: lambda:InvokeFunction
                Resource: [!GetAtt Drain.Arn, !GetAtt Worker.Arn, !If [HasLake, !GetAtt Compact.Arn, !Ref AWS::NoValue]]
              - !If
                - SchedulesScaleOut
                - {Effect: Allow, Action: states:StartExecution, Resource: !Ref ScaleOut}
                - !Ref AWS::NoValue

  # Gateway endpoints are free, and spare the lake's traffic a NAT gateway.

  S3Endpoint:
    Type: AWS::EC2::VPCEndpoint
    Condition: CreatesEndpoints
    Properties:
      ServiceName: !Sub com.amazonaws.${AWS::Region}.s3
      VpcEndpointType: Gateway
      VpcId: !Ref VpcId
      RouteTableIds: !Ref RouteTableIds

  DynamoDbEndpoint:
    Type: AWS::EC2::VPCEndpoint
    Condition: CreatesEndpoints
    Properties:
      ServiceName: !Sub com.amazonaws.${AWS::Region}.dynamodb
      VpcEndpointType: Gateway
      VpcId: !Ref VpcId
      RouteTableIds: !Ref RouteTableIds

  SecretsEndpointGroup:
    Type: AWS::EC2::SecurityGroup
    Condition: CreatesSecretsEndpoint
    Metadata: {cfn-lint: {config: {ignore_checks: [W1035]}}}
    Properties:
      GroupDescription: Admits TLS from the functions to Secrets Manager.
      VpcId: !Ref VpcId
      SecurityGroupIngress: [{IpProtocol: tcp, FromPort: 443, ToPort: 443, SourceSecurityGroupId: !Select [0, !Ref SecurityGroupIds]}]

  SecretsManagerEndpoint:
    Type: AWS::EC2::VPCEndpoint
    Condition: CreatesSecretsEndpoint
    Properties:
      ServiceName: !Sub com.amazonaws.${AWS::Region}.secretsmanager
      VpcEndpointType: Interface
      VpcId: !Ref VpcId
      SubnetIds: !Ref SubnetIds
      SecurityGroupIds: [!Ref SecretsEndpointGroup]
      PrivateDnsEnabled: true

  Fn::ForEach::PipelineRemovals:
    - Id
    - !Ref Pipelines
    - Removal&{Id}:
        Type: Custom::Removal
        Condition: TearsDown
        Properties:
          ServiceToken: !GetAtt Worker.Arn
          ServiceTimeout: 960
          Pipeline: !Ref Id
          # Named so that they are deleted after it.
          Endpoints:
            - !If [CreatesEndpoints, !Ref S3Endpoint, ""]
            - !If [CreatesEndpoints, !Ref DynamoDbEndpoint, ""]
            - !If [CreatesSecretsEndpoint, !Ref SecretsManagerEndpoint, ""]

  # Schedules

  Schedules:
    Type: AWS::Scheduler::ScheduleGroup
    Properties:
      Name: !Ref AWS::StackName

  Fn::ForEach::PipelineSchedules:
    - Id
    - !Ref Pipelines
    - DrainTimer&{Id}:
        Type: AWS::Scheduler::Schedule
        Properties:
          Name: !Sub drain-${Id}
          GroupName: !Ref Schedules
          State: !If [IsEnabled, ENABLED, DISABLED]
          ScheduleExpression: !Ref DrainSchedule
          FlexibleTimeWindow: {Mode: "OFF"}
          Target:
            Arn: !GetAtt Drain.Arn
            RoleArn: !GetAtt SchedulerRole.Arn
            Input: !Sub '{"pipeline":"${Id}","window":"${Window}"}'
            RetryPolicy: {MaximumRetryAttempts: 2, MaximumEventAgeInSeconds: 60}
      # A function in a VPC cannot call Lambda without a paid endpoint, so the worker looks for itself.
      WorkerTimer&{Id}:
        Type: AWS::Scheduler::Schedule
        Properties:
          Name: !Sub worker-${Id}
          GroupName: !Ref Schedules
          State: !If [IsEnabled, ENABLED, DISABLED]
          ScheduleExpression: !Ref WorkerSchedule
          FlexibleTimeWindow: {Mode: "OFF"}
          Target:
            Arn: !GetAtt Worker.Arn
            RoleArn: !GetAtt SchedulerRole.Arn
            Input: !Sub '{"pipeline":"${Id}","step":"take_over"}'
            RetryPolicy: {MaximumRetryAttempts: 2, MaximumEventAgeInSeconds: 60}
      CompactTimer&{Id}:
        Type: AWS::Scheduler::Schedule
        Condition: HasLake
        Properties:
          Name: !Sub compact-${Id}
          GroupName: !Ref Schedules
          State: !If [IsEnabled, ENABLED, DISABLED]
          ScheduleExpression: !Ref CompactSchedule
          FlexibleTimeWindow: {Mode: "OFF"}
          Target:
            Arn: !GetAtt Compact.Arn
            RoleArn: !GetAtt SchedulerRole.Arn
            Input: !Sub '{"pipeline":"${Id}"}'
            RetryPolicy: {MaximumRetryAttempts: 2, MaximumEventAgeInSeconds: 60}
      ScaleOutTimer&{Id}:
        Type: AWS::Scheduler::Schedule
        Condition: SchedulesScaleOut
        Properties:
          Name: !Sub scale-out-${Id}
          GroupName: !Ref Schedules
          State: !If [IsEnabled, ENABLED, DISABLED]
          ScheduleExpression: !Ref ScaleOutSchedule
          FlexibleTimeWindow: {Mode: "OFF"}
          Target:
            Arn: !Ref ScaleOut
            RoleArn: !GetAtt SchedulerRole.Arn
            Input: !Sub '{"pipeline":"${Id}"}'
            RetryPolicy: {MaximumRetryAttempts: 2, MaximumEventAgeInSeconds: 60}

  # Monitoring

  # Encrypted only when hardened: CloudWatch cannot publish under AWS's own key for SNS, and a key of ours costs a dollar a month.
  AlarmTopic:
    Type: AWS::SNS::Topic
    Condition: IsMonitored
    Properties:
      TopicName: !Sub ${AWS::StackName}-alarms
      KmsMasterKeyId: !If [IsHardened, !Ref KmsKeyArn, !Ref AWS::NoValue]

  AlarmSubscription:
    Type: AWS::SNS::Subscription
    Condition: SendsEmail
    Properties:
      TopicArn: !Ref AlarmTopic
      Protocol: email
      Endpoint: !Ref AlarmEmail

  # Missing data leaves an alarm as it was, so a pipeline that stops reporting never looks recovered.
  Fn::ForEach::PipelineAlarms:
    - Id
    - !Ref Pipelines
    - FailuresAlarm&{Id}:
        Type: AWS::CloudWatch::Alarm
        Condition: IsMonitored
        Properties:
          AlarmName: !Sub ${AWS::StackName}-${Id}-failures
          AlarmDescription: Half of the windows or more are failing.
          Namespace: tidegate
          MetricName: Failures
          Dimensions: [{Name: Pipeline, Value: !Ref Id}]
          Statistic: Average
          Period: 300
          EvaluationPeriods: 1
          ComparisonOperator: GreaterThanOrEqualToThreshold
          Threshold: 0.5
          TreatMissingData: ignore
          AlarmActions: [!Ref AlarmTopic]
          OKActions: [!Ref AlarmTopic]
      SilenceAlarm&{Id}:
        Type: AWS::CloudWatch::Alarm
        Condition: IsMonitored
        Properties:
          AlarmName: !Sub ${AWS::StackName}-${Id}-silence
          AlarmDescription: No window is reporting.
          # Without FILL, CloudWatch goes by the last sample for several periods more.
          Metrics:
            - {Id: filled, Expression: "FILL(windows, 0)", ReturnData: true}
            - Id: windows
              ReturnData: false
              MetricStat:
                Metric: {Namespace: tidegate, MetricName: Failures, Dimensions: [{Name: Pipeline, Value: !Ref Id}]}
                Stat: SampleCount
                Period: !Ref MaxSilenceSeconds
          EvaluationPeriods: 1
          ComparisonOperator: LessThanThreshold
          Threshold: 1
          TreatMissingData: breaching
          AlarmActions: [!Ref AlarmTopic]
          OKActions: [!Ref AlarmTopic]
      LagAlarm&{Id}:
        Type: AWS::CloudWatch::Alarm
        Condition: IsMonitored
        Properties:
          AlarmName: !Sub ${AWS::StackName}-${Id}-lag
          AlarmDescription: The target is far behind the source.
          Namespace: tidegate
          MetricName: LagSeconds
          Dimensions: [{Name: Pipeline, Value: !Ref Id}]
          Statistic: Minimum
          Period: 300
          EvaluationPeriods: 1
          ComparisonOperator: GreaterThanThreshold
          Threshold: !Ref MaxLagSeconds
          TreatMissingData: ignore
          AlarmActions: [!Ref AlarmTopic]
          OKActions: [!Ref AlarmTopic]
      RetainedWalAlarm&{Id}:
        Type: AWS::CloudWatch::Alarm
        Condition: IsMonitored
        Properties:
          AlarmName: !Sub ${AWS::StackName}-${Id}-retained-wal
          AlarmDescription: The slot keeps much WAL, which can fill the source's disk.
          Namespace: tidegate
          MetricName: RetainedWalBytes
          Dimensions: [{Name: Pipeline, Value: !Ref Id}]
          Statistic: Minimum
          Period: 300
          EvaluationPeriods: 1
          ComparisonOperator: GreaterThanThreshold
          Threshold: !Ref MaxRetainedWalBytes
          TreatMissingData: ignore
          AlarmActions: [!Ref AlarmTopic]
          OKActions: [!Ref AlarmTopic]
      OplogAlarm&{Id}:
        Type: AWS::CloudWatch::Alarm
        Condition: IsMonitored
        Properties:
          AlarmName: !Sub ${AWS::StackName}-${Id}-oplog
          AlarmDescription: The oplog will soon roll over the pipeline's position.
          Namespace: tidegate
          MetricName: OplogSecondsLeft
          Dimensions: [{Name: Pipeline, Value: !Ref Id}]
          Statistic: Minimum
          Period: 300
          EvaluationPeriods: 1
          ComparisonOperator: LessThanThreshold
          Threshold: !Ref MinOplogSeconds
          TreatMissingData: ignore
          AlarmActions: [!Ref AlarmTopic]
          OKActions: [!Ref AlarmTopic]
      StaleTablesAlarm&{Id}:
        Type: AWS::CloudWatch::Alarm
        Condition: IsMonitored
        Properties:
          AlarmName: !Sub ${AWS::StackName}-${Id}-stale-tables
          AlarmDescription: A table is no longer kept up to date.
          Namespace: tidegate
          MetricName: StaleTables
          Dimensions: [{Name: Pipeline, Value: !Ref Id}]
          Statistic: Minimum
          Period: 300
          EvaluationPeriods: 1
          ComparisonOperator: GreaterThanThreshold
          Threshold: 0
          TreatMissingData: ignore
          AlarmActions: [!Ref AlarmTopic]
          OKActions: [!Ref AlarmTopic]
      HeldTablesAlarm&{Id}:
        Type: AWS::CloudWatch::Alarm
        Condition: IsMonitored
        Properties:
          AlarmName: !Sub ${AWS::StackName}-${Id}-held-tables
          AlarmDescription: A table has been held for a quarter of an hour.
          Namespace: tidegate
          MetricName: HeldTables
          Dimensions: [{Name: Pipeline, Value: !Ref Id}]
          Statistic: Maximum
          Period: 300
          EvaluationPeriods: 3
          ComparisonOperator: GreaterThanThreshold
          Threshold: 0
          TreatMissingData: notBreaching
          AlarmActions: [!Ref AlarmTopic]
          OKActions: [!Ref AlarmTopic]
      AuditAlarm&{Id}:
        Type: AWS::CloudWatch::Alarm
        Condition: IsMonitored
        Properties:
          AlarmName: !Sub ${AWS::StackName}-${Id}-audit
          AlarmDescription: The audit has found rows that differ from the source.
          Namespace: tidegate
          MetricName: AuditDifferences
          Dimensions: [{Name: Pipeline, Value: !Ref Id}]
          Statistic: Maximum
          Period: 300
          EvaluationPeriods: 1
          ComparisonOperator: GreaterThanThreshold
          Threshold: 0
          TreatMissingData: notBreaching
          AlarmActions: [!Ref AlarmTopic]
          OKActions: [!Ref AlarmTopic]

  # A function that is killed prints no metric, but Lambda counts it.
  DrainAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: IsMonitored
    Properties:
      AlarmName: !Sub ${AWS::StackName}-drain
      AlarmDescription: The function fails, runs out of memory or times out.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref Drain}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  WorkerAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: IsMonitored
    Properties:
      AlarmName: !Sub ${AWS::StackName}-worker
      AlarmDescription: The function fails, runs out of memory or times out.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref Worker}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  CompactAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: MonitorsCompaction
    Properties:
      AlarmName: !Sub ${AWS::StackName}-compact
      AlarmDescription: A compaction failed.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref Compact}]
      Statistic: Sum
      Period: 3600
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  ScaleOutAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: IsMonitored
    Properties:
      AlarmName: !Sub ${AWS::StackName}-scale-out
      AlarmDescription: An execution of the state machine failed.
      Namespace: AWS/States
      MetricName: ExecutionsFailed
      Dimensions: [{Name: StateMachineArn, Value: !Ref ScaleOut}]
      Statistic: Sum
      Period: 3600
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Condition: IsMonitored
    Properties:
      # Dashboards' names are shared by all regions.
      DashboardName: !Sub ${AWS::StackName}-${AWS::Region}
      DashboardBody: !Sub |
        {"widgets": [
          {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Changes", "region": "${AWS::Region}",
            "metrics": [[{"id": "e", "expression": "SEARCH('{tidegate,Pipeline} MetricName=\"Changes\"', 'Sum', 60)"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Rows loaded", "region": "${AWS::Region}",
            "metrics": [[{"id": "e", "expression": "SEARCH('{tidegate,Pipeline} MetricName=\"SnapshotRows\"', 'Sum', 60)"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Lag, seconds", "region": "${AWS::Region}",
            "metrics": [[{"id": "e", "expression": "SEARCH('{tidegate,Pipeline} MetricName=\"LagSeconds\"', 'Maximum', 60)"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Failed windows", "region": "${AWS::Region}",
            "metrics": [[{"id": "e", "expression": "SEARCH('{tidegate,Pipeline} MetricName=\"Failures\"', 'Sum', 60)"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Stale tables", "region": "${AWS::Region}",
            "metrics": [[{"id": "e", "expression": "SEARCH('{tidegate,Pipeline} MetricName=\"StaleTables\"', 'Maximum', 60)"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Held tables", "region": "${AWS::Region}",
            "metrics": [[{"id": "e", "expression": "SEARCH('{tidegate,Pipeline} MetricName=\"HeldTables\"', 'Maximum', 60)"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Rows that differ", "region": "${AWS::Region}",
            "metrics": [[{"id": "e", "expression": "SEARCH('{tidegate,Pipeline} MetricName=\"AuditDifferences\"', 'Maximum', 60)"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Retained WAL, bytes", "region": "${AWS::Region}",
            "metrics": [[{"id": "e", "expression": "SEARCH('{tidegate,Pipeline} MetricName=\"RetainedWalBytes\"', 'Maximum', 60)"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Oplog left, seconds", "region": "${AWS::Region}",
            "metrics": [[{"id": "e", "expression": "SEARCH('{tidegate,Pipeline} MetricName=\"OplogSecondsLeft\"', 'Minimum', 60)"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Longest invocation, ms", "region": "${AWS::Region}",
            "stat": "Maximum", "period": 60, "metrics": [
              ["AWS/Lambda", "Duration", "FunctionName", "${AWS::StackName}-drain"],
              ["AWS/Lambda", "Duration", "FunctionName", "${AWS::StackName}-worker"],
              ["AWS/Lambda", "Duration", "FunctionName", "${AWS::StackName}-compact"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Failed invocations", "region": "${AWS::Region}",
            "stat": "Sum", "period": 60, "metrics": [
              ["AWS/Lambda", "Errors", "FunctionName", "${AWS::StackName}-drain"],
              ["AWS/Lambda", "Errors", "FunctionName", "${AWS::StackName}-worker"],
              ["AWS/Lambda", "Errors", "FunctionName", "${AWS::StackName}-compact"]]}}
        ]}

Outputs:
  DrainFunction:
    Value: !Ref Drain
  WorkerFunction:
    Value: !Ref Worker
  StateMachineArn:
    Value: !Ref ScaleOut
  StatusUrl:
    Condition: HasStatusPage
    Value: !GetAtt StatusPage.FunctionUrl
  FailureQueueUrl:
    Value: !Ref FailedInvocations
  Checkpoint:
    Value: !Sub ["dynamodb://${Name}", Name: !If [CreatesTable, !Ref Checkpoints, !Ref CheckpointTable]]
  Lake:
    Condition: HasLake
    Value: !Sub ["s3://${Name}/${Prefix}", Name: !If [CreatesBucket, !Ref LakeBucket, !Ref Bucket]]
  Catalog:
    Condition: HasCatalog
    Value: !If [HasGlue, !Sub ["glue://${Name}", Name: !If [CreatesDatabase, !Ref Database, !Ref GlueDatabase]], !Ref Catalog]
  AlarmTopicArn:
    Condition: IsMonitored
    Value: !Ref AlarmTopic
