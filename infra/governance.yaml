AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: >-
  tidegate: the access registry, its audit trail, and the function that carries its tags to Lake Formation. The stack's
  name starts the name of every resource, so give it up to 24 lower-case letters, digits and hyphens.

# cfn-lint tries empty defaults in the branches for which the rules require a value.
Metadata: {cfn-lint: {config: {ignore_checks: [W1030]}}}

Parameters:
  # Tags
  GlueDatabase:
    Type: String
    Description: The lake's Glue database, which must exist.
    AllowedPattern: "[a-z0-9_-]+"
  Lake:
    Type: String
    Description: The lake, or the folder that holds several, as s3://bucket/prefix. Only its manifests are read.
    AllowedPattern: "s3://[^/*]+(/[^/*]+)*"
  Taxonomy:
    Type: String
    Default: ""
    Description: The policy file that lists the tags, as s3://bucket/key. Empty has only sensitivity.
    AllowedPattern: "(s3://[^/*]+/[^*]+)?"
  SensitivityValues:
    Type: CommaDelimitedList
    Default: public,internal,confidential,pii,phi,pci
    Description: The values of the LF-tag sensitivity, in lower case. Empty does not create it.
    AllowedPattern: "[^A-Z]*"
  SyncSchedule:
    Type: String
    Default: rate(15 minutes)
    Description: When Lake Formation is brought in line with the registry. An expired override lasts until then.
    AllowedPattern: '(rate|cron|at)\(.+\)'
    ConstraintDescription: must be rate(...) or cron(...). For the SAM CLI, put it in double quotes within single ones.

  # The workflow
  GithubRepository:
    Type: String
    Default: ""
    Description: OWNER/NAME, or OWNER@ID/NAME@ID if its tokens name it so. Empty creates no role.
    AllowedPattern: "([A-Za-z0-9_@-]+/[A-Za-z0-9_.@-]+)?"
  GithubEnvironment:
    Type: String
    Default: access
    Description: The one environment of the repository whose jobs may change tags.
    AllowedPattern: "[A-Za-z0-9_.-]+"
  CreateGithubProvider:
    Type: String
    Default: "true"
    Description: Whether to create the account's one identity provider for GitHub.
    AllowedValues: ["true", "false"]

  # The function
  Architecture:
    Type: String
    Default: arm64
    Description: What the zip was built for.
    AllowedValues: [arm64, x86_64]
  LogRetentionDays:
    Type: Number
    Default: 14
    Description: How long logs are kept.
  AlarmTopicArn:
    Type: String
    Default: ""
    Description: A topic for alarms, such as the pipeline's. Empty creates no alarms.

  # Regulated data
  Hardened:
    Type: String
    Default: "false"
    Description: Encrypt all that is created with the key, lock the audit bucket, and reach data only through the VPC's endpoints.
    AllowedValues: ["true", "false"]
  KmsKeyArn:
    Type: String
    Default: ""
    Description: A key of your own that encrypts the lake or the taxonomy and, when hardened, all that is created.
  VpcId:
    Type: String
    Default: ""
    Description: "When hardened: the subnets' VPC."
  SubnetIds:
    Type: CommaDelimitedList
    Default: ""
    Description: "When hardened: the function's subnets."
  SecurityGroupIds:
    Type: CommaDelimitedList
    Default: ""
    Description: "When hardened: the function's security groups."
  AuditLockDays:
    Type: Number
    Default: 365
    Description: "When hardened: how long nobody can delete an audit file. It cannot be shortened for files already written."
    MinValue: 1

Rules:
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
  CreatesTag: !Not [!Equals [!Join ["", !Ref SensitivityValues], ""]]
  HasTaxonomy: !Not [!Equals [!Ref Taxonomy, ""]]
  HasWorkflow: !Not [!Equals [!Ref GithubRepository, ""]]
  CreatesProvider: !And [!Condition HasWorkflow, !Equals [!Ref CreateGithubProvider, "true"]]
  HasKey: !Not [!Equals [!Ref KmsKeyArn, ""]]
  IsHardened: !Equals [!Ref Hardened, "true"]
  IsMonitored: !Not [!Equals [!Ref AlarmTopicArn, ""]]

Resources:
  # Storage, which outlives the stack

  Registry:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      TableName: !Ref AWS::StackName
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions: [{AttributeName: resource_id, AttributeType: S}, {AttributeName: entry, AttributeType: S}]
      KeySchema: [{AttributeName: resource_id, KeyType: HASH}, {AttributeName: entry, KeyType: RANGE}]
      StreamSpecification: {StreamViewType: NEW_AND_OLD_IMAGES}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}
      SSESpecification: !If [IsHardened, {SSEEnabled: true, SSEType: KMS, KMSMasterKeyId: !Ref KmsKeyArn}, !Ref AWS::NoValue]

  AuditBucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketName: !Sub ${AWS::StackName}-audit-${AWS::AccountId}-${AWS::Region}
      VersioningConfiguration: {Status: Enabled}
      ObjectLockEnabled: !If [IsHardened, true, !Ref AWS::NoValue]
      ObjectLockConfiguration: !If
        - IsHardened
        - {ObjectLockEnabled: Enabled, Rule: {DefaultRetention: {Mode: COMPLIANCE, Days: !Ref AuditLockDays}}}
        - !Ref AWS::NoValue
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - !If
            - IsHardened
            - {ServerSideEncryptionByDefault: {SSEAlgorithm: "aws:kms", KMSMasterKeyID: !Ref KmsKeyArn}, BucketKeyEnabled: true}
            - {ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}}
      PublicAccessBlockConfiguration: {BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true}

  AuditBucketPolicy:
    Type: AWS::S3::BucketPolicy
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Bucket: !Ref AuditBucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt AuditBucket.Arn, !Sub "arn:${AWS::Partition}:s3:::${AuditBucket}/*"]
            Condition: {Bool: {aws:SecureTransport: "false"}}

  # The audit trail

  # No filter: a write that goes around tidegate, or that changes an audit record, is what an auditor most wants to see.
  AuditPipe:
    Type: AWS::Pipes::Pipe
    Properties:
      Name: !Sub ${AWS::StackName}-audit
      RoleArn: !GetAtt PipeRole.Arn
      Source: !GetAtt Registry.StreamArn
      SourceParameters:
        DynamoDBStreamParameters: {StartingPosition: TRIM_HORIZON, BatchSize: 100, MaximumRetryAttempts: -1}
      Target: !GetAtt Delivery.Arn

  Delivery:
    Type: AWS::KinesisFirehose::DeliveryStream
    Properties:
      DeliveryStreamName: !Sub ${AWS::StackName}-audit
      DeliveryStreamEncryptionConfigurationInput: !If
        - IsHardened
        - {KeyType: CUSTOMER_MANAGED_CMK, KeyARN: !Ref KmsKeyArn}
        - !Ref AWS::NoValue
      ExtendedS3DestinationConfiguration:
        BucketARN: !GetAtt AuditBucket.Arn
        RoleARN: !GetAtt DeliveryRole.Arn
        Prefix: audit/
        ErrorOutputPrefix: undelivered/
        BufferingHints: {IntervalInSeconds: 60, SizeInMBs: 1}
        EncryptionConfiguration: !If [IsHardened, {KMSEncryptionConfig: {AWSKMSKeyARN: !Ref KmsKeyArn}}, !Ref AWS::NoValue]
        ProcessingConfiguration: {Enabled: true, Processors: [{Type: AppendDelimiterToRecord}]}
        CloudWatchLoggingOptions: {Enabled: true, LogGroupName: !Ref DeliveryLogs, LogStreamName: !Ref DeliveryErrors}

  DeliveryLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /aws/kinesisfirehose/${AWS::StackName}-audit
      RetentionInDays: !Ref LogRetentionDays
      KmsKeyId: !If [IsHardened, !Ref KmsKeyArn, !Ref AWS::NoValue]

  DeliveryErrors:
    Type: AWS::Logs::LogStream
    Properties:
      LogGroupName: !Ref DeliveryLogs
      LogStreamName: errors

  # The sync

  Sync:
    Type: AWS::Serverless::Function
    Properties:
      FunctionName: !Sub ${AWS::StackName}-sync
      CodeUri: ../target/lambda/access/bootstrap.zip
      Runtime: provided.al2023
      Handler: bootstrap
      Architectures: [!Ref Architecture]
      MemorySize: 128
      Timeout: 900
      Role: !GetAtt SyncRole.Arn
      KmsKeyArn: !If [IsHardened, !Ref KmsKeyArn, !Ref AWS::NoValue]
      LoggingConfig: {LogGroup: !Ref SyncLogs}
      VpcConfig: !If [IsHardened, {SubnetIds: !Ref SubnetIds, SecurityGroupIds: !Ref SecurityGroupIds}, !Ref AWS::NoValue]
      Environment:
        Variables:
          TIDEGATE_REGISTRY: !Sub dynamodb://${Registry}
          TIDEGATE_TAXONOMY: !Ref Taxonomy
          TIDEGATE_CATALOG: !Sub glue://${GlueDatabase}

  SyncLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /aws/lambda/${AWS::StackName}-sync
      RetentionInDays: !Ref LogRetentionDays
      KmsKeyId: !If [IsHardened, !Ref KmsKeyArn, !Ref AWS::NoValue]

  SyncTimer:
    Type: AWS::Scheduler::Schedule
    # The first sync follows at once.
    DependsOn: [CreateTagsGrant, DatabaseGrant, TablesGrant]
    Properties:
      Name: !Sub ${AWS::StackName}-sync
      ScheduleExpression: !Ref SyncSchedule
      FlexibleTimeWindow: {Mode: "OFF"}
      Target: {Arn: !GetAtt Sync.Arn, RoleArn: !GetAtt SchedulerRole.Arn, Input: "{}"}

  # Lake Formation. Whoever deploys this must be one of its administrators.

  # Deleting it would take it off every table in the account, and void the grants that name it.
  Sensitivity:
    Type: AWS::LakeFormation::Tag
    Condition: CreatesTag
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      TagKey: sensitivity
      TagValues: !Ref SensitivityValues

  AssociateGrant:
    Type: AWS::LakeFormation::PrincipalPermissions
    Condition: CreatesTag
    Properties:
      Principal: {DataLakePrincipalIdentifier: !GetAtt SyncRole.Arn}
      Resource: {LFTag: {CatalogId: !Ref AWS::AccountId, TagKey: !Ref Sensitivity, TagValues: ["*"]}}
      Permissions: [ASSOCIATE]
      PermissionsWithGrantOption: []

  # The sync creates the taxonomy's other tags, and as their creator may assign and extend them.
  CreateTagsGrant:
    Type: AWS::LakeFormation::PrincipalPermissions
    Properties:
      Principal: {DataLakePrincipalIdentifier: !GetAtt SyncRole.Arn}
      Resource: {Catalog: {}}
      Permissions: [CREATE_LF_TAG]
      PermissionsWithGrantOption: []

  DatabaseGrant:
    Type: AWS::LakeFormation::PrincipalPermissions
    Properties:
      Principal: {DataLakePrincipalIdentifier: !GetAtt SyncRole.Arn}
      Resource: {Database: {CatalogId: !Ref AWS::AccountId, Name: !Ref GlueDatabase}}
      Permissions: [DESCRIBE]
      PermissionsWithGrantOption: []

  # Lake Formation asks no less of one who tags a table. IAM leaves the role no way to read, alter or grant with it.
  TablesGrant:
    Type: AWS::LakeFormation::PrincipalPermissions
    Properties:
      Principal: {DataLakePrincipalIdentifier: !GetAtt SyncRole.Arn}
      Resource: {Table: {CatalogId: !Ref AWS::AccountId, DatabaseName: !Ref GlueDatabase, TableWildcard: {}}}
      Permissions: [ALL]
      PermissionsWithGrantOption: [ALL]

  # Roles

  RegistryAccess:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [dynamodb:GetItem, dynamodb:Query, dynamodb:Scan, dynamodb:PutItem, dynamodb:UpdateItem]
            Resource: !GetAtt Registry.Arn
          - !If
            - HasTaxonomy
            - Effect: Allow
              Action: s3:GetObject
              Resource: !Sub ["arn:${AWS::Partition}:s3:::${File}", File: !Join ["", !Split ["s3://", !Ref Taxonomy]]]
            - !Ref AWS::NoValue
          - !If [HasKey, {Effect: Allow, Action: kms:Decrypt, Resource: !Ref KmsKeyArn}, !Ref AWS::NoValue]
          # Only a request through an endpoint names its VPC.
          - !If
            - IsHardened
            - Effect: Deny
              Action: ["s3:*", "s3tables:*", "dynamodb:*", "glue:*", "lakeformation:*", "secretsmanager:*"]
              Resource: "*"
              Condition: {StringNotEquals: {aws:SourceVpc: !Ref VpcId}, BoolIfExists: {aws:ViaAWSService: "false"}}
            - !Ref AWS::NoValue

  SyncRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref RegistryAccess]
      Policies:
        - PolicyName: sync
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: [logs:CreateLogStream, logs:PutLogEvents], Resource: !GetAtt SyncLogs.Arn}
              - Effect: Allow
                Action: [glue:GetDatabase, glue:GetTable, glue:GetTables]
                Resource:
                  - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:catalog
                  - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${GlueDatabase}
                  - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/${GlueDatabase}/*
              - Effect: Allow
                Action: s3:GetObject
                Resource:
                  - !Sub ["arn:${AWS::Partition}:s3:::${Folder}/manifest.json", Folder: !Join ["", !Split ["s3://", !Ref Lake]]]
                  - !Sub ["arn:${AWS::Partition}:s3:::${Folder}/*/manifest.json", Folder: !Join ["", !Split ["s3://", !Ref Lake]]]
              # These take no resource in IAM. The grants in Lake Formation narrow them.
              - Effect: Allow
                Action:
                  - lakeformation:GetResourceLFTags
                  - lakeformation:AddLFTagsToResource
                  - lakeformation:RemoveLFTagsFromResource
                  - lakeformation:GetLFTag
                  - lakeformation:CreateLFTag
                  - lakeformation:UpdateLFTag
                Resource: "*"
              - !If
                - IsHardened
                - Effect: Allow
                  Action:
                    - ec2:CreateNetworkInterface
                    - ec2:DeleteNetworkInterface
                    - ec2:DescribeNetworkInterfaces
                    - ec2:DescribeSubnets
                    - ec2:AssignPrivateIpAddresses
                    - ec2:UnassignPrivateIpAddresses
                  Resource: "*"
                - !Ref AWS::NoValue

  GithubProvider:
    Type: AWS::IAM::OIDCProvider
    Condition: CreatesProvider
    Properties:
      Url: https://token.actions.githubusercontent.com
      ClientIdList: [sts.amazonaws.com]

  WorkflowRole:
    Type: AWS::IAM::Role
    Condition: HasWorkflow
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRoleWithWebIdentity
            Principal:
              Federated: !If
                - CreatesProvider
                - !Ref GithubProvider
                - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:oidc-provider/token.actions.githubusercontent.com
            Condition:
              StringEquals:
                token.actions.githubusercontent.com:aud: sts.amazonaws.com
                token.actions.githubusercontent.com:sub: !Sub repo:${GithubRepository}:environment:${GithubEnvironment}
      ManagedPolicyArns: [!Ref RegistryAccess]
      Policies:
        - PolicyName: workflow
          PolicyDocument:
            Version: "2012-10-17"
            Statement: [{Effect: Allow, Action: lambda:InvokeFunction, Resource: !GetAtt Sync.Arn}]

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
            Statement: [{Effect: Allow, Action: lambda:InvokeFunction, Resource: !GetAtt Sync.Arn}]

  PipeRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal: {Service: pipes.amazonaws.com}
            Condition: {StringEquals: {aws:SourceAccount: !Ref AWS::AccountId}}
      Policies:
        - PolicyName: pipe
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [dynamodb:DescribeStream, dynamodb:GetRecords, dynamodb:GetShardIterator, dynamodb:ListStreams]
                Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${Registry}/stream/*
              - {Effect: Allow, Action: [firehose:PutRecord, firehose:PutRecordBatch], Resource: !GetAtt Delivery.Arn}
              - !If [IsHardened, {Effect: Allow, Action: [kms:Decrypt, kms:GenerateDataKey], Resource: !Ref KmsKeyArn}, !Ref AWS::NoValue]

  DeliveryRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal: {Service: firehose.amazonaws.com}
            Condition: {StringEquals: {aws:SourceAccount: !Ref AWS::AccountId}}
      Policies:
        - PolicyName: delivery
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:GetBucketLocation, s3:ListBucket, s3:ListBucketMultipartUploads]
                Resource: !GetAtt AuditBucket.Arn
              - Effect: Allow
                Action: [s3:PutObject, s3:GetObject, s3:AbortMultipartUpload]
                Resource: !Sub arn:${AWS::Partition}:s3:::${AuditBucket}/*
              - {Effect: Allow, Action: logs:PutLogEvents, Resource: !GetAtt DeliveryLogs.Arn}
              - !If [IsHardened, {Effect: Allow, Action: [kms:Decrypt, kms:GenerateDataKey], Resource: !Ref KmsKeyArn}, !Ref AWS::NoValue]

  # Alarms

  SyncAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: IsMonitored
    Properties:
      AlarmName: !Sub ${AWS::StackName}-sync
      AlarmDescription: A sync failed.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref Sync}]
      Statistic: Sum
      Period: 900
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopicArn]
      OKActions: [!Ref AlarmTopicArn]

  StreamAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: IsMonitored
    Properties:
      AlarmName: !Sub ${AWS::StackName}-audit-stream
      AlarmDescription: The registry's changes are not reaching Firehose.
      Namespace: AWS/EventBridge/Pipes
      MetricName: ExecutionFailed
      Dimensions: [{Name: PipeName, Value: !Ref AuditPipe}]
      Statistic: Sum
      Period: 900
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopicArn]
      OKActions: [!Ref AlarmTopicArn]

  DeliveryAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: IsMonitored
    Properties:
      AlarmName: !Sub ${AWS::StackName}-audit-delivery
      AlarmDescription: The registry's changes are not reaching the audit bucket.
      Namespace: AWS/Firehose
      MetricName: DeliveryToS3.DataFreshness
      Dimensions: [{Name: DeliveryStreamName, Value: !Ref Delivery}]
      Statistic: Maximum
      Period: 900
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 900
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopicArn]
      OKActions: [!Ref AlarmTopicArn]

Outputs:
  Registry:
    Value: !Sub dynamodb://${Registry}
  AuditTrail:
    Value: !Sub s3://${AuditBucket}/audit/
  SyncFunction:
    Value: !Ref Sync
  SyncRoleArn:
    Value: !GetAtt SyncRole.Arn
  WorkflowRoleArn:
    Condition: HasWorkflow
    Value: !GetAtt WorkflowRole.Arn
