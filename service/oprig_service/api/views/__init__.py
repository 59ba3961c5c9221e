"""/v1/views serves what the dashboard's pages show. These routes change with the pages."""

from fastapi import APIRouter

from oprig_service.api.views import form, jobs, lab, lists, runs

router = APIRouter(prefix="/v1/views", tags=["dashboard"])
for module in (runs, lists, jobs, lab, form):
    router.include_router(module.router)
