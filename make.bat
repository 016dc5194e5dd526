@echo off
rem `make demo` and `make test` for Windows, which has no make. In PowerShell they are `.\make demo`
rem and `.\make test`.
setlocal
cd /d "%~dp0"
if not defined PYTHON set "PYTHON=python"
if not defined VENV set "VENV=%CD%\.venv"
set "OWN=%VENV%\Scripts\python.exe"

if "%~1"=="demo" goto install
if "%~1"=="test" goto install
echo Give demo or test.
exit /b 2

:install
if exist "%VENV%\.installed" goto %~1
"%PYTHON%" -m venv "%VENV%"
if errorlevel 1 exit /b 1
"%OWN%" -m pip install --quiet --editable ".[serve]" hypothesis pytest
if errorlevel 1 exit /b 1
echo.> "%VENV%\.installed"
goto %~1

:demo
"%OWN%" -m benchmarks.shapes demo
if errorlevel 1 exit /b 1
cd demo
"%OWN%" -m darknetpy detector train obj.data net.cfg -map -seed 1 -dont_show
if errorlevel 1 exit /b 1
"%OWN%" -m darknetpy detector test obj.data net.cfg backup\net_best.weights images\valid0.jpg -ext_output -dont_show
if errorlevel 1 exit /b 1
echo The detections are drawn in demo\predictions.jpg.
exit /b 0

:test
"%OWN%" -m pytest @tests\windows\portable.txt
exit /b %errorlevel%
