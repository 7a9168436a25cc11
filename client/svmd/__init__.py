"""The SDK for svmd: train, store and serve support vector machines over gRPC."""

from svmd.aio import AsyncClient, AsyncJob
from svmd.client import Client, Job
from svmd.connection import TLS
from svmd.results import AliasMove, Evaluation, Feature, JobStatus, Model, Prediction, SearchPoint, SearchReport, Version
from svmd.wire.errors import Conflict, DataLoss, DeadlineExceeded, InvalidInput, JobCancelled, JobFailed, LimitExceeded, NotConverged, NotFound, Overloaded, PermissionDenied, StorageFull, SvmdError, Unauthenticated, Unavailable

__all__ = ['AliasMove', 'AsyncClient', 'AsyncJob', 'Client', 'Conflict', 'DataLoss', 'DeadlineExceeded', 'Evaluation', 'Feature', 'InvalidInput', 'Job', 'JobCancelled', 'JobFailed', 'JobStatus', 'LimitExceeded', 'Model', 'NotConverged', 'NotFound', 'Overloaded', 'PermissionDenied', 'Prediction', 'SearchPoint', 'SearchReport', 'StorageFull', 'SvmdError', 'TLS', 'Unauthenticated', 'Unavailable', 'Version']
