@echo off
rem Copy this into a trainer's top folder. It gets lora-env, runs `lora-env sync` there with the
rem arguments that it was given, and exits with that command's code.
setlocal DisableDelayedExpansion

rem What pip installs lora-env from: a git+https URL with a commit, a wheel or a folder. If this is
rem empty, the lora-env on PATH is used. Write a percent sign twice.
set "SOURCE="

if not defined LORA_ENV_SOURCE set "LORA_ENV_SOURCE=%SOURCE%"
set "TOOL=.lora-env\tool"
set "CODE=3"
pushd "%~dp0" || goto :finish
if not defined LORA_ENV_SOURCE goto :use_the_one_on_path

set "STAMP=import hashlib, os, pathlib, sys; wanted = hashlib.sha256(os.fsencode(os.environ['LORA_ENV_SOURCE'])).digest(); file = pathlib.Path(sys.prefix, 'source')"
if not exist %TOOL%\source goto :install
%TOOL%\Scripts\python.exe -I -c "%STAMP%; sys.exit(file.read_bytes() != wanted)" >nul 2>&1 && goto :sync

:install
echo Installing lora-env into %TOOL% 1>&2
rem Each Python is run, since Windows has a python.exe that only opens the Store. It may hide a real one.
set "TEST=import sys, ensurepip; sys.exit(sys.version_info < (3, 10))"
set "FOLDERS=%PATH:"=%"
set "BASE="
for %%P in ("%LORA_ENV_PYTHON%" py python python3 "%FOLDERS:;=\python.exe" "%\python.exe") do (
    if not defined BASE if not "%%~P"=="" (
        call %%P -I -c "%TEST%" <nul >nul 2>&1 && set BASE=%%P
    )
)
if not defined BASE (
    echo error: Python 3.10 or later is needed. Install it from python.org, and run this file again. 1>&2
    goto :leave
)
call %BASE% -I -m venv --clear %TOOL% 1>&2 || (
    echo error: %TOOL% could not be made. See the message above. 1>&2
    goto :leave
)
>%TOOL%\.gitignore echo *
%TOOL%\Scripts\python.exe -I -m pip install --quiet --disable-pip-version-check -- "%LORA_ENV_SOURCE%" 1>&2 || (
    echo error: lora-env could not be installed. See pip's message above. 1>&2
    goto :leave
)
%TOOL%\Scripts\python.exe -I -c "%STAMP%; file.write_bytes(wanted)"

:sync
%TOOL%\Scripts\python.exe -I -m lora_env sync %*
set "CODE=%ERRORLEVEL%"
goto :leave

:use_the_one_on_path
set "FOUND="
for %%P in (lora-env.exe lora-env.bat lora-env.cmd) do if not "%%~$PATH:P"=="" set "FOUND=yes"
if not defined FOUND (
    echo error: lora-env is not on PATH. Set LORA_ENV_SOURCE, or SOURCE in lora-env-setup.bat. 1>&2
    set "CODE=2"
    goto :leave
)
call lora-env sync %*
set "CODE=%ERRORLEVEL%"

:leave
popd

:finish
if "%CODE%"=="0" exit /b 0
if not "%~1"=="" exit /b %CODE%
if defined CI exit /b %CODE%
rem A double click gives no arguments, and starts a cmd /c whose window closes when this file ends.
setlocal EnableDelayedExpansion
set "LINE=x !CMDCMDLINE!"
rem A cmd that does not say how it was started, as that of Wine, is taken for such a one.
if "!LINE!"=="x " set "LINE=x /c"
if not "!LINE: /c=!"=="!LINE!" pause
exit /b %CODE%
